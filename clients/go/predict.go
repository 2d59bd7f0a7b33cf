package betahat

import (
	"context"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "betahat.invalid/betahat/betahatv1"
)

// The kinds of interval.
const (
	// ConfidenceInterval is for the mean of all cases like the row.
	ConfidenceInterval = pb.Interval_INTERVAL_CONFIDENCE
	// PredictionInterval is for the outcome of one new case.
	PredictionInterval = pb.Interval_INTERVAL_PREDICTION
)

// Costs holds the loss from each mistake. It is indexed by the true class, then the predicted.
type Costs map[string]map[string]float64

func (c Costs) messages() (messages []*pb.Cost) {
	for truth, losses := range c {
		for predicted, cost := range losses {
			messages = append(messages, &pb.Cost{Truth: truth, Predicted: predicted, Cost: &cost})
		}
	}
	return messages
}

// PredictOptions may be left at their zero values.
type PredictOptions struct {
	Interval pb.Interval
	// Level is the interval's coverage. Zero means 0.95.
	Level float64
	// SkipInvalid refuses only the rows that cannot be predicted, where otherwise one fails the whole call.
	SkipInvalid bool
	// Costs makes the label the class of least expected loss.
	Costs Costs
	// Digest, if set, lets only the version with this digest answer.
	Digest string
	// Units states the unit of each column named. The call is refused unless the version's contract has the same.
	Units map[string]string
	// Contributions asks for the columns baseline and contribution[TERM].
	Contributions bool
}

func (o PredictOptions) request(ref string) (*pb.PredictRequest, error) {
	if ref == "" {
		return nil, invalid("INVALID_NAME", "name the model to ask")
	}
	request := &pb.PredictRequest{
		Model: ref, Interval: o.Interval, Costs: o.Costs.messages(), ExpectedDigest: o.Digest, Units: o.Units,
		Contributions: o.Contributions,
	}
	if o.Level != 0 {
		request.Level = &o.Level
	}
	if o.SkipInvalid {
		request.OnInvalid = pb.OnInvalid_ON_INVALID_SKIP
	}
	return request, nil
}

// Predict answers every row from one version. The ref is a version (pima@3), an alias (pima@staging) or a bare name.
func (c *Client) Predict(ctx context.Context, ref string, data Columns, options PredictOptions) (*Prediction, error) {
	table, err := NewTable(data)
	if err != nil {
		return nil, err
	}
	if table.Len() > table.chunkRows() {
		return attempt(ctx, c, shortTimeout, func(ctx context.Context) (*Prediction, error) {
			stream := c.PredictStream(ref, options)
			defer stream.Close()
			return stream.predict(ctx, table)
		})
	}
	request, err := options.request(ref)
	if err != nil {
		return nil, err
	}
	request.Rows = table.encode(0, table.Len())
	response, err := unary(ctx, c, shortTimeout, c.Prediction.Predict, request)
	if err != nil {
		return nil, err
	}
	return newPrediction([]*pb.PredictResponse{response}, table.Len(), options.Digest)
}

func unary[Request, Response any](
	ctx context.Context, c *Client, timeout time.Duration,
	call func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) (Response, error) {
	return attempt(ctx, c, timeout, func(ctx context.Context) (Response, error) {
		var trailers metadata.MD
		response, err := call(ctx, request, grpc.Trailer(&trailers))
		if err != nil {
			err = c.translate(err, trailers)
		}
		return response, err
	})
}

// Stream answers table after table over one call, and follows promotions.
//
// An error ends that call and is not retried. The next table opens another.
type Stream struct {
	client  *Client
	ref     string
	options PredictOptions

	mutex  sync.Mutex
	call   pb.PredictionService_PredictStreamClient
	cancel context.CancelFunc
}

// PredictStream returns a stream, which opens with its first table. Close it when done.
func (c *Client) PredictStream(ref string, options PredictOptions) *Stream {
	return &Stream{client: c, ref: ref, options: options}
}

// Predict answers one table. The context bounds the wait for this answer alone.
func (s *Stream) Predict(ctx context.Context, data Columns) (*Prediction, error) {
	table, err := NewTable(data)
	if err != nil {
		return nil, err
	}
	ctx, cancel := withDeadline(ctx, shortTimeout)
	defer cancel()
	return s.predict(ctx, table)
}

// Close ends the call, once any answer in progress has come.
func (s *Stream) Close() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.hangUp()
}

func (s *Stream) hangUp() {
	if s.cancel != nil {
		s.cancel()
	}
	s.call, s.cancel = nil, nil
}

func (s *Stream) predict(ctx context.Context, table *Table) (*Prediction, error) {
	request, err := s.options.request(s.ref)
	if err != nil {
		return nil, err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	var life context.Context
	if s.call == nil {
		life, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	}
	// Ending the call keeps a late answer from passing for that of the next table.
	inTime := context.AfterFunc(ctx, s.cancel)
	if s.call == nil {
		s.call, err = s.client.Prediction.PredictStream(life)
	}
	var responses []*pb.PredictResponse
	var trailers metadata.MD
	if err == nil {
		if responses, err = s.exchange(request, table); err != nil {
			trailers = s.call.Trailer()
		}
	}
	if !inTime() {
		err, trailers = status.FromContextError(ctx.Err()).Err(), nil
	}
	if err == nil {
		return newPrediction(responses, table.Len(), s.options.Digest)
	}
	s.hangUp()
	if err == io.EOF {
		return nil, badResponse("ended early")
	}
	return nil, s.client.translate(err, trailers)
}

func (s *Stream) exchange(request *pb.PredictRequest, table *Table) (responses []*pb.PredictResponse, _ error) {
	for chunk := range table.Chunks() {
		request.Rows = chunk
		// On EOF, the call's status comes from Recv.
		if err := s.call.Send(&pb.PredictStreamRequest{Request: request}); err != nil && err != io.EOF {
			return nil, err
		}
		reply, err := s.call.Recv()
		if err != nil {
			return nil, err
		}
		responses = append(responses, reply.Response)
		// The later chunks name no model, so the server keeps to the version that answered the first.
		request = &pb.PredictRequest{}
	}
	return responses, nil
}
