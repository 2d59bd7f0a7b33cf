package betahat

import (
	"errors"
	"fmt"
	"math"
	"testing"
)

func TestOrdinarySlicesBecomeColumns(t *testing.T) {
	type level string
	half := 0.5
	table, err := NewTable(Columns{
		"ints": []int16{1, -2}, "pointers": []*float64{&half, nil}, "block": [][]float32{nil, {1, 2}},
		"levels": [2]level{"a", ""},
	})
	if err != nil {
		t.Fatal(err)
	}
	for name, expected := range map[string]string{"ints": "[1 -2]", "pointers": "[0.5 NaN]", "block": "[NaN NaN 1 2]"} {
		if numbers, _ := table.Numbers(name); fmt.Sprint(numbers) != expected {
			t.Errorf("%s is %v, not %s", name, numbers, expected)
		}
	}
	if texts, _ := table.Texts("levels"); *texts[0] != "a" || *texts[1] != "" {
		t.Errorf("levels is %v", texts)
	}
}

func TestWhatWouldChangeOnTheWayIsRefused(t *testing.T) {
	for _, values := range []any{
		nil, 1.5, "text", []int64{1<<53 + 1}, []any{1, "a"}, []string{"\xff"}, [][]string{{"a"}}, []struct{}{{}},
	} {
		var refusal *Error
		if _, err := NewTable(Columns{"x": values}); !errors.As(err, &refusal) || refusal.Reason != "INVALID_TABLE" {
			t.Errorf("%#v gave %v", values, err)
		}
	}
}

func TestNoZeroValuePassesForANumber(t *testing.T) {
	if number, err := (Row{}).Number("mean"); err == nil || !math.IsNaN(number) {
		t.Errorf("an empty row gave %v, %v", number, err)
	}
	if stat := (&Report{}).Stat("best"); !math.IsNaN(stat) {
		t.Errorf("an absent stat is %v", stat)
	}
}
