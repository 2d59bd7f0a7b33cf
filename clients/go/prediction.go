package betahat

import (
	"math"

	"google.golang.org/grpc/codes"

	pb "betahat.invalid/betahat/betahatv1"
)

// Status is the server's verdict on a row.
type Status string

const (
	// OK rows are like those of the training data.
	OK Status = "ok"
	// Extrapolated rows are served, but the training data does not vouch for them.
	Extrapolated Status = "extrapolated"
	// Refused rows have no numbers.
	Refused Status = "refused"
)

// Prediction is a row of answers for each row sent, and the version that made them.
type Prediction struct {
	Ref    string
	Digest string
	// Event is, of two classes, the one whose probability is the mean.
	Event string
	Rows  []Row
	// Table holds the same answers by column. A refused row's numbers are NaN.
	Table *Table
}

// Row is the answer to one row.
type Row struct {
	Status Status
	// Reason says why the status is not OK.
	Reason string

	table *Table
	index int
}

// Number returns the row's value in a column such as mean. With an error, as for a refused row, it returns NaN.
func (r Row) Number(name string) (float64, error) {
	if err := r.served(); err != nil {
		return math.NaN(), err
	}
	numbers, err := r.table.Numbers(name)
	if err != nil {
		return math.NaN(), err
	}
	return numbers[r.index], nil
}

// Text returns the row's value in a column such as label. A refused row gives an error.
func (r Row) Text(name string) (string, error) {
	if err := r.served(); err != nil {
		return "", err
	}
	texts, err := r.table.Texts(name)
	if err != nil {
		return "", err
	}
	return orEmpty(texts[r.index]), nil
}

func (r Row) served() error {
	if r.Status == OK || r.Status == Extrapolated {
		return nil
	}
	return failure(codes.FailedPrecondition, "ROW_REFUSED", "row %d was refused: %s", r.index+1, r.Reason)
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func newPrediction(responses []*pb.PredictResponse, rows int, digest string) (*Prediction, error) {
	first, chunks := responses[0], make([]*pb.Table, len(responses))
	for i, response := range responses {
		if digest != "" && response.GetDigest() != digest {
			return nil, badResponse("comes from another version than the pinned one")
		}
		chunks[i] = response.GetPredictions()
	}
	table, err := DecodeTable(chunks...)
	if err != nil {
		return nil, err
	}
	statuses, _ := table.Texts("status")
	reasons, _ := table.Texts("reason")
	if len(statuses) != rows || len(reasons) != rows {
		return nil, badResponse("lacks a status for each row")
	}
	answers := make([]Row, rows)
	for i := range answers {
		status := Status(orEmpty(statuses[i]))
		if status != OK && status != Extrapolated {
			status = Refused
		}
		answers[i] = Row{Status: status, Reason: orEmpty(reasons[i]), table: table, index: i}
	}
	return &Prediction{
		Ref: first.GetRef(), Digest: first.GetDigest(), Event: first.GetEvent(), Rows: answers, Table: table,
	}, nil
}
