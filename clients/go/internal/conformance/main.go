// Conformance runs the steps of clients/conformance through this client: a line of JSON in, a line out.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"math"
	"os"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"

	"betahat.invalid/betahat"
	pb "betahat.invalid/betahat/betahatv1"
)

type object = map[string]any

type step struct {
	betahat.Model
	Call, Address, Token, Name, Ref, Interval, Digest, Alias, Expected, Reason, RequestID string
	NoRetries, Promote, Force, SkipInvalid, Interrupt, Contributions                      bool

	TLS        *struct{ CA, Certificate, Key string }
	Data, Test map[string]json.RawMessage
	Grids      []*pb.Grid
	Costs      map[string]map[string]float64
	Units      map[string]string
	Contract   map[string]*pb.Declared
	Validate   *pb.Resampling
	Level      float64
	Bootstrap  uint32
	TimeoutMs  int
}

type runner struct {
	client *betahat.Client
	stream *betahat.Stream
	// The stream's steps take their deadline from the step that opened it.
	streamTimeoutMs int
}

func main() {
	var runner runner
	for input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); ; {
		var next step
		if err := input.Decode(&next); err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		outcome, err := runner.run(next)
		var failure *betahat.Error
		if errors.As(err, &failure) {
			outcome = object{
				"code": code.Code(failure.Code).String(), "reason": failure.Reason, "message": failure.Message,
				"logged": failure.RequestID != "",
			}
		} else if err != nil {
			log.Fatal(err)
		}
		if err := output.Encode(outcome); err != nil {
			log.Fatal(err)
		}
	}
}

func (r *runner) run(s step) (_ object, err error) {
	if s.Call == "send" {
		s.TimeoutMs = r.streamTimeoutMs
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if s.TimeoutMs > 0 {
		ctx, cancel = context.WithTimeout(ctx, time.Duration(s.TimeoutMs)*time.Millisecond)
		defer cancel()
	}
	intervals := map[string]pb.Interval{"confidence": betahat.ConfidenceInterval, "prediction": betahat.PredictionInterval}
	options := betahat.PredictOptions{
		Interval: intervals[s.Interval], Level: s.Level, SkipInvalid: s.SkipInvalid, Costs: s.Costs, Digest: s.Digest,
		Units: s.Units, Contributions: s.Contributions,
	}
	switch s.Call {
	case "connect":
		config := betahat.Config{Token: s.Token, NoRetries: s.NoRetries}
		if s.TLS != nil {
			if config.TLS, err = betahat.LoadTLS(s.TLS.CA, s.TLS.Certificate, s.TLS.Key); err != nil {
				return nil, err
			}
		}
		if r.client != nil {
			r.client.Close()
		}
		r.client, err = betahat.NewClient(s.Address, config)
		return object{}, err
	case "fit":
		options := betahat.FitOptions{
			Bootstrap: s.Bootstrap, Promote: s.Promote, Force: s.Force, Reason: s.Reason, RequestID: s.RequestID,
			Contract: s.Contract, Validate: s.Validate,
		}
		if s.Interrupt {
			options.OnProgress = func(*pb.Job) { cancel() }
		}
		version, err := r.client.Fit(ctx, s.Name, s.Model, columns(s.Data), options)
		if err != nil && s.Interrupt {
			return object{"interrupted": ctx.Err() != nil}, nil
		} else if err != nil {
			return nil, err
		}
		inputs := len(version.Details.Inputs)
		return object{"ref": version.Ref, "digest": version.Digest, "inputs": inputs, "report": report(version.Report)}, nil
	case "path":
		options := betahat.PathOptions{Grids: s.Grids, Test: columns(s.Test), Costs: s.Costs}
		found, err := r.client.Path(ctx, s.Model, columns(s.Data), options)
		if err != nil {
			return nil, err
		}
		return object{"report": report(found)}, nil
	case "promote":
		change, err := r.client.Promote(ctx, s.Ref, betahat.PromoteOptions{
			Alias: s.Alias, Expected: s.Expected, Force: s.Force, Reason: s.Reason, RequestID: s.RequestID,
		})
		return object{"alias": change.GetAlias(), "previous": change.GetPreviousRef(), "ref": change.GetRef()}, err
	case "predict":
		return prediction(r.client.Predict(ctx, s.Ref, columns(s.Data), options))
	case "stream":
		r.stream, r.streamTimeoutMs = r.client.PredictStream(s.Ref, options), s.TimeoutMs
		return object{}, nil
	case "send":
		return prediction(r.stream.Predict(ctx, columns(s.Data)))
	case "model":
		response, err := r.client.Registry.GetModel(ctx, &pb.GetModelRequest{Name: s.Name})
		return object{"versions": response.GetModel().GetVersionCount()}, err
	}
	return nil, errors.New("unknown call " + s.Call)
}

func columns(data map[string]json.RawMessage) betahat.Columns {
	if data == nil {
		return nil
	}
	columns := betahat.Columns{}
	for name, text := range data {
		var block betahat.Block
		var bare struct{ Rows [][]any }
		var cells []any
		if json.Unmarshal(text, &block) == nil && block.Axis != nil {
			columns[name] = block
		} else if json.Unmarshal(text, &bare) == nil {
			columns[name] = bare.Rows
		} else if json.Unmarshal(text, &cells) == nil {
			columns[name] = cells
		}
	}
	return columns
}

func bits(number float64) string { return strconv.FormatUint(math.Float64bits(number), 10) }

func table(source *betahat.Table) object {
	columns := object{}
	for _, name := range source.Names() {
		numbers, _ := source.Numbers(name)
		texts, _ := source.Texts(name)
		cells := []any{}
		for _, number := range numbers {
			cells = append(cells, []string{bits(number)})
		}
		for _, text := range texts {
			cells = append(cells, text)
		}
		columns[name] = cells
	}
	return columns
}

func report(source *betahat.Report) object {
	stats, tables := object{}, object{}
	for name := range source.Stats {
		stats[name] = []string{bits(source.Stat(name))}
	}
	for name, one := range source.Tables {
		tables[name] = table(one)
	}
	return object{"stats": stats, "tables": tables, "notes": append([]string{}, source.Notes...)}
}

func prediction(source *betahat.Prediction, err error) (object, error) {
	if err != nil {
		return nil, err
	}
	statuses, means := []betahat.Status{}, []any{}
	for _, row := range source.Rows {
		statuses = append(statuses, row.Status)
		var failure *betahat.Error
		if mean, err := row.Number("mean"); errors.As(err, &failure) {
			means = append(means, failure.Reason)
		} else {
			means = append(means, []string{bits(mean)})
		}
	}
	return object{
		"ref": source.Ref, "digest": source.Digest, "event": source.Event, "table": table(source.Table),
		"statuses": statuses, "means": means,
	}, nil
}
