// Package betahat is a client for the betahat model server.
//
// A call ends with its context. Where that has no deadline, a prediction gets 30 seconds and any other call an hour.
package betahat

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	pb "betahat.invalid/betahat/betahatv1"
)

const (
	shortTimeout = 30 * time.Second
	longTimeout  = time.Hour
	retries      = 6
)

// Config says how to connect. Its zero value suits a server on this machine.
type Config struct {
	// TLS turns encryption on. An empty one trusts the system's authorities; see also [LoadTLS].
	TLS *tls.Config
	// Token is sent with every call. Except to loopback, it needs TLS.
	Token string
	// NoRetries fails a call at once if the server is unavailable. Otherwise it is tried six more times.
	NoRetries bool
}

// Client is a connection to a server, which any number of goroutines may share.
type Client struct {
	// The generated stubs, for the calls that have no method here. They send the token, and return gRPC's own errors.
	Prediction pb.PredictionServiceClient
	Training   pb.TrainingServiceClient
	Registry   pb.RegistryServiceClient

	conn      *grpc.ClientConn
	noRetries bool
}

// NewClient returns a client for the server at HOST:PORT. It connects at the first call.
func NewClient(address string, config Config) (*Client, error) {
	// gRPC's own back-off grows to two minutes, long after a restarted server is back.
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = 100*time.Millisecond, time.Second
	transport := insecure.NewCredentials()
	if config.TLS != nil {
		transport = credentials.NewTLS(config.TLS)
	}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: time.Minute}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithDisableServiceConfig(),
	}
	local := isLoopback(address)
	if local {
		// A proxy named in the environment would carry the token off this machine.
		options = append(options, grpc.WithNoProxy())
	}
	if config.Token != "" {
		if !tokenPattern.MatchString(config.Token) {
			return nil, invalid("INVALID_OPTION", "the token must be printable ASCII, with no space or line break")
		}
		if config.TLS == nil && !local {
			return nil, invalid("INVALID_OPTION", "a token for %s would travel in the clear; turn on TLS", address)
		}
		options = append(options, grpc.WithPerRPCCredentials(bearer(config.Token)))
	}
	conn, err := grpc.NewClient(address, options...)
	if err != nil {
		return nil, invalid("INVALID_OPTION", "%v", err)
	}
	return &Client{
		Prediction: pb.NewPredictionServiceClient(conn),
		Training:   pb.NewTrainingServiceClient(conn),
		Registry:   pb.NewRegistryServiceClient(conn),
		conn:       conn,
		noRetries:  config.NoRetries,
	}, nil
}

// Close ends the connection, and every call in progress.
func (c *Client) Close() {
	_ = c.conn.Close() // fails only if it is closed already
}

// LoadTLS reads PEM files: the authority to trust in place of the system's, and a client certificate with its key.
// A name that is empty is left out.
func LoadTLS(caFile, certificateFile, keyFile string) (*tls.Config, error) {
	config := &tls.Config{}
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, invalid("INVALID_OPTION", "%v", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, invalid("INVALID_OPTION", "%s holds no PEM certificate", caFile)
		}
	}
	if certificateFile != "" || keyFile != "" {
		certificate, err := tls.LoadX509KeyPair(certificateFile, keyFile)
		if err != nil {
			return nil, invalid("INVALID_OPTION", "cannot load the client certificate and its key: %v", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

var tokenPattern = regexp.MustCompile(`^[!-~]+$`)

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

// NewClient has the last word on this, since it knows the address.
func (bearer) RequireTransportSecurity() bool { return false }

func isLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	return err == nil && (host == "localhost" || net.ParseIP(host).IsLoopback())
}

func withDeadline(ctx context.Context, otherwise time.Duration) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, otherwise)
}

// attempt repeats an action while the server is unavailable, within one deadline.
func attempt[T any](
	ctx context.Context, c *Client, timeout time.Duration, action func(context.Context) (T, error),
) (T, error) {
	ctx, cancel := withDeadline(ctx, timeout)
	defer cancel()
	deadline, _ := ctx.Deadline()
	for tried := 0; ; tried++ {
		result, err := action(ctx)
		pause := time.Duration(float64(min(100*time.Millisecond<<tried, time.Second)) * (0.8 + 0.4*rand.Float64()))
		if status.Code(err) != codes.Unavailable || c.noRetries || tried == retries || time.Until(deadline) < pause {
			return result, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done(): // the next try says so
		}
	}
}
