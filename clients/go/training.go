package betahat

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"math"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	pb "betahat.invalid/betahat/betahatv1"
)

// Model is what a fit and a path have in common. Only Estimator and Formula are required.
type Model struct {
	Estimator string
	Formula   string
	// Params are the estimator's. Each value is sent as encoding/json would write it.
	Params map[string]any
	// Weights names the column of prior weights.
	Weights string
	// Folds is a count for cross-validation, and FoldColumn a column of fold labels. Set at most one.
	Folds      uint32
	FoldColumn string
	// Groups names a column, such as the patient, whose rows must stay in one fold.
	Groups string
	Loss   string
	Seed   uint64
}

// FitOptions may be left at their zero values.
type FitOptions struct {
	// Bootstrap is a count of resamples.
	Bootstrap uint32
	// Contract gives columns their units and plausible ranges.
	Contract map[string]*pb.Declared
	// Validate, if set, adds an internal validation of the whole fit to the report.
	Validate *pb.Resampling
	// Promote makes the new version live. Force and Reason are as in [PromoteOptions].
	Promote bool
	Force   bool
	Reason  string
	// RequestID is also the job's id. A repeated call with the same one joins its job or returns its version.
	RequestID  string
	OnProgress func(*pb.Job)
}

// PathOptions may be left at their zero values.
type PathOptions struct {
	// Grids are the values to try, of at most two parameters. None means the estimator's own.
	Grids []*pb.Grid
	// Test holds rows for test_loss.
	Test Columns
	// Costs makes the loss the mean cost of the class of least expected loss.
	Costs      Costs
	OnProgress func(*pb.Job)
}

// PromoteOptions may be left at their zero values.
type PromoteOptions struct {
	// Alias is the one to move. Empty means live.
	Alias string
	// Expected, if set, is the version that the alias must point to now.
	Expected string
	// Force promotes even a version that would break the alias's callers.
	Force bool
	// Reason is for the audit trail.
	Reason    string
	RequestID string
}

// Version is a stored fit, with its Ref and Digest, and its report.
type Version struct {
	*pb.Version
	Report *Report
}

// Report is what a fit or a path found.
type Report struct {
	Stats  map[string]float64
	Tables map[string]*Table
	Notes  []string
}

// Stat returns NaN for a name that the report lacks, where indexing Stats would give 0.
func (r *Report) Stat(name string) float64 {
	if value, ok := r.Stats[name]; ok {
		return value
	}
	return math.NaN()
}

// DecodeReport reads a report whose parts have been merged.
func DecodeReport(message *pb.Report) (_ *Report, err error) {
	report := &Report{Stats: map[string]float64{}, Tables: map[string]*Table{}, Notes: message.GetNotes()}
	for _, stat := range message.GetStats() {
		report.Stats[stat.Name] = stat.GetValue()
	}
	chunks := map[string][]*pb.Table{}
	for _, part := range message.GetTables() {
		chunks[part.Name] = append(chunks[part.Name], part.Table)
	}
	for name := range chunks {
		if report.Tables[name], err = DecodeTable(chunks[name]...); err != nil {
			return nil, err
		}
	}
	return report, nil
}

// Fit stores a new version of the model with this name. Cancelling the context stops the job.
func (c *Client) Fit(ctx context.Context, name string, model Model, data Columns, options FitOptions) (*Version, error) {
	params, validation, err := model.messages()
	if err != nil {
		return nil, err
	}
	table, err := NewTable(data)
	if err != nil {
		return nil, err
	}
	spec := &pb.FitSpec{
		Model: name, Estimator: model.Estimator, Formula: model.Formula, Params: params, Weights: model.Weights,
		Seed: model.Seed, Validation: validation, Bootstrap: options.Bootstrap, Promote: options.Promote,
		Force: options.Force, Reason: options.Reason, RequestId: cmp.Or(options.RequestID, rand.Text()),
		Contract: options.Contract, Validate: options.Validate,
	}
	whole, err := runJob(ctx, c, c.Training.Fit, options.OnProgress, func(yield func(*pb.FitRequest) bool) {
		request := &pb.FitRequest{Spec: spec, TotalRows: uint64(table.Len())}
		for request.Rows = range table.Chunks() {
			if !yield(request) {
				return
			}
			request = &pb.FitRequest{}
		}
	})
	if err != nil {
		if ctx.Err() == context.Canceled {
			// The job outlives its call. If it cannot be stopped from here, its deadline still stops it.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
			defer cancel()
			_, _ = c.Training.CancelJob(ctx, &pb.CancelJobRequest{Id: spec.RequestId})
		}
		return nil, err
	}
	report, err := DecodeReport(whole.Report)
	if err != nil {
		return nil, err
	}
	return &Version{whole.Version, report}, nil
}

// Path fits along a grid and reports the losses. It stores nothing.
func (c *Client) Path(ctx context.Context, model Model, data Columns, options PathOptions) (*Report, error) {
	params, validation, err := model.messages()
	if err != nil {
		return nil, err
	}
	sources := []Columns{data}
	if options.Test != nil {
		sources = append(sources, options.Test)
	}
	tables := make([]*Table, len(sources))
	for i, source := range sources {
		if tables[i], err = NewTable(source); err != nil {
			return nil, err
		}
	}
	spec := &pb.PathSpec{
		Estimator: model.Estimator, Formula: model.Formula, Params: params, Weights: model.Weights, Seed: model.Seed,
		Validation: validation, Grids: options.Grids, Costs: options.Costs.messages(),
	}
	whole, err := runJob(ctx, c, c.Training.Path, options.OnProgress, func(yield func(*pb.PathRequest) bool) {
		request := &pb.PathRequest{Spec: spec}
		for i, table := range tables {
			request.TotalRows = uint64(table.Len())
			for chunk := range table.Chunks() {
				request.Rows, request.IsTest = chunk, i > 0
				if !yield(request) {
					return
				}
				request = &pb.PathRequest{}
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return DecodeReport(whole.Report)
}

// Promote points an alias at a version, if that passes any gate.
func (c *Client) Promote(ctx context.Context, ref string, options PromoteOptions) (*pb.AliasChange, error) {
	response, err := unary(ctx, c, longTimeout, c.Registry.Promote, &pb.PromoteRequest{
		Ref: ref, Alias: options.Alias, ExpectedRef: options.Expected, Force: options.Force, Reason: options.Reason,
		RequestId: cmp.Or(options.RequestID, rand.Text()),
	})
	return response.GetChange(), err
}

func (m Model) messages() (*structpb.Struct, *pb.Validation, error) {
	params := &structpb.Struct{}
	if m.Params != nil {
		text, err := json.Marshal(m.Params)
		if err == nil {
			err = params.UnmarshalJSON(text)
		}
		if err != nil {
			return nil, nil, invalid("INVALID_PARAMETER", "the parameters cannot be sent: %v", err)
		}
	}
	validation := &pb.Validation{Groups: m.Groups, Loss: m.Loss}
	switch {
	case m.Folds > 0 && m.FoldColumn != "":
		return nil, nil, invalid("INVALID_OPTION", "set Folds or FoldColumn, not both")
	case m.Folds > 0:
		validation.Folds = &pb.Validation_FoldCount{FoldCount: m.Folds}
	case m.FoldColumn != "":
		validation.Folds = &pb.Validation_FoldColumn{FoldColumn: m.FoldColumn}
	}
	return params, validation, nil
}

type jobResponse[T any] interface {
	*T
	proto.Message
	GetJob() *pb.Job
}

// runJob sends the requests, and merges the parts of the result into one response.
func runJob[Request, Response any, Part jobResponse[Response]](
	ctx context.Context,
	c *Client,
	open func(context.Context, ...grpc.CallOption) (grpc.BidiStreamingClient[Request, Response], error),
	onProgress func(*pb.Job),
	requests func(yield func(*Request) bool),
) (*Response, error) {
	return attempt(ctx, c, longTimeout, func(ctx context.Context) (*Response, error) {
		call, err := open(ctx)
		if err != nil {
			return nil, c.translate(err, nil)
		}
		for request := range requests {
			if err := call.Send(request); err == io.EOF {
				break // the server has ended the call, and Recv says why
			} else if err != nil {
				return nil, c.translate(err, nil)
			}
		}
		_ = call.CloseSend() // always nil
		whole := Part(new(Response))
		for {
			response, err := call.Recv()
			switch part := Part(response); {
			case err == io.EOF && whole.GetJob() != nil:
				return whole, nil
			case err == io.EOF:
				return nil, badResponse("ended early")
			case err != nil:
				return nil, c.translate(err, call.Trailer())
			case part.GetJob().GetState() == pb.JobState_JOB_STATE_SUCCEEDED:
				proto.Merge(whole, part)
			case onProgress != nil:
				onProgress(part.GetJob())
			}
		}
	})
}
