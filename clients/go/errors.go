package betahat

import (
	"fmt"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Error is the type of every error that this package returns. Find it with errors.As.
type Error struct {
	Code codes.Code
	// Reason is a stable name for programs, such as UNSEEN_LEVEL. Where the server gave none, it is the code's name.
	Reason string
	// Message names the cause and the way out.
	Message string
	// RequestID finds the call in the server's log.
	RequestID string
}

func (e *Error) Error() string { return e.Message }

// GRPCStatus lets status.Code read the error.
func (e *Error) GRPCStatus() *status.Status { return status.New(e.Code, e.Message) }

func failure(code codes.Code, reason, format string, args ...any) error {
	return &Error{Code: code, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// invalid is for input that is refused before it is sent.
func invalid(reason, format string, args ...any) error {
	return failure(codes.InvalidArgument, reason, format, args...)
}

func badResponse(problem string) error {
	return failure(codes.Internal, "INVALID_RESPONSE", "the server's answer %s", problem)
}

func (c *Client) translate(err error, trailers metadata.MD) error {
	found := status.Convert(err)
	// A stopping gRPC server cancels, in these words, the calls that it had not yet begun.
	if found.Code() == codes.Canceled && found.Message() == "CANCELLED" {
		found = status.New(codes.Unavailable, found.Message())
	}
	translated := &Error{Code: found.Code(), Reason: code.Code(found.Code()).String(), Message: found.Message()}
	if reasons := trailers.Get("betahat-reason"); len(reasons) > 0 {
		translated.Reason = reasons[0]
	} else if found.Code() == codes.Unavailable {
		translated.Message = fmt.Sprintf("cannot reach a betahat server at %s (%s)", c.conn.Target(), found.Message())
	}
	if ids := trailers.Get("x-request-id"); len(ids) > 0 {
		translated.RequestID = ids[0]
	}
	return translated
}
