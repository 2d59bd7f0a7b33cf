package betahat

import (
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"unicode/utf8"
)

// Columns is a table to send: a slice for each name. The columns travel in the order of their names.
//
// A slice may hold numbers, strings or booleans, or pointers or interfaces to one of these. Nil and NaN are missing.
// A slice of numeric slices, or a [Block], is one block column.
type Columns map[string]any

// Block is a column with several numbers in each row, such as a spectrum.
type Block struct {
	// Rows are equally long. A nil row is missing.
	Rows [][]float64
	// Axis, if set, says where each position lies, such as its wavelength.
	Axis []float64
}

// NewTable checks the columns and copies them. The calls do this themselves: it is for use with the generated stubs.
func NewTable(columns Columns) (*Table, error) {
	if len(columns) == 0 {
		return nil, invalid("INVALID_TABLE", "the data has no columns")
	}
	table := &Table{names: slices.Sorted(maps.Keys(columns)), columns: make(map[string]*column, len(columns))}
	for _, name := range table.names {
		if name == "" || !utf8.ValidString(name) {
			return nil, invalid("INVALID_TABLE", "a column cannot be called %q", name)
		}
		converted, err := toColumn(name, columns[name])
		if err != nil {
			return nil, err
		}
		table.columns[name] = converted
		if rows := converted.len(); rows != table.Len() {
			return nil, invalid(
				"INVALID_TABLE", "column `%s` has %d rows, but `%s` has %d", name, rows, table.names[0], table.Len())
		}
	}
	return table, nil
}

func toColumn(name string, values any) (*column, error) {
	switch values := values.(type) {
	case []float64:
		return &column{numbers: slices.Clone(values), width: 1}, nil
	case [][]float64:
		return fromBlock(name, Block{Rows: values})
	case Block:
		return fromBlock(name, values)
	}
	cells := reflect.ValueOf(values)
	if !isSeries(cells.Kind()) {
		return nil, invalid("INVALID_TABLE", "column `%s` is a %T, but must be a slice", name, values)
	}
	if isSeries(cells.Type().Elem().Kind()) {
		return fromRows(name, cells)
	}
	return fromCells(name, cells)
}

func isSeries(kind reflect.Kind) bool { return kind == reflect.Slice || kind == reflect.Array }

func fromRows(name string, rows reflect.Value) (*column, error) {
	block := Block{Rows: make([][]float64, rows.Len())}
	for i := range block.Rows {
		if row := rows.Index(i); row.Kind() == reflect.Array || !row.IsNil() {
			converted, err := fromCells(name, row)
			if err != nil || converted.width == 0 {
				return nil, unevenBlock(name)
			}
			block.Rows[i] = converted.numbers
		}
	}
	return fromBlock(name, block)
}

func unevenBlock(name string) error {
	return invalid("INVALID_TABLE", "the rows of the block `%s` must be numbers, and equally many", name)
}

func fromCells(name string, cells reflect.Value) (*column, error) {
	const exact = 1 << 53
	numbers, texts := slices.Repeat([]float64{math.NaN()}, cells.Len()), make([]*string, cells.Len())
	for row := range numbers {
		cell := cells.Index(row)
		for cell.Kind() == reflect.Interface || cell.Kind() == reflect.Pointer {
			cell = cell.Elem()
		}
		switch {
		case !cell.IsValid():
		case cell.CanFloat():
			numbers[row] = cell.Float()
		case cell.CanInt() && -exact <= cell.Int() && cell.Int() <= exact:
			numbers[row] = float64(cell.Int())
		case cell.CanUint() && cell.Uint() <= exact:
			numbers[row] = float64(cell.Uint())
		case cell.Kind() == reflect.Bool:
			text := strconv.FormatBool(cell.Bool())
			texts[row] = &text
		case cell.Kind() == reflect.String && utf8.ValidString(cell.String()):
			text := cell.String()
			texts[row] = &text
		default:
			return nil, invalid("INVALID_TABLE",
				"row %d of column `%s` must be a boolean, UTF-8 text, or a number that a float64 holds exactly", row+1, name)
		}
	}
	if !slices.ContainsFunc(texts, func(text *string) bool { return text != nil }) {
		return &column{numbers: numbers, width: 1}, nil
	}
	if slices.ContainsFunc(numbers, func(number float64) bool { return !math.IsNaN(number) }) {
		return nil, invalid("INVALID_TABLE", "column `%s` mixes numbers with text or booleans", name)
	}
	return &column{texts: texts}, nil
}

func fromBlock(name string, block Block) (*column, error) {
	width := max(len(block.Axis), 1)
	if first := slices.IndexFunc(block.Rows, func(row []float64) bool { return len(row) > 0 }); first >= 0 {
		width = len(block.Rows[first])
	}
	numbers := make([]float64, 0, width*len(block.Rows))
	for _, row := range block.Rows {
		if row == nil {
			row = slices.Repeat([]float64{math.NaN()}, width)
		}
		if len(row) != width {
			return nil, unevenBlock(name)
		}
		numbers = append(numbers, row...)
	}
	return &column{numbers: numbers, width: width, axis: slices.Clone(block.Axis)}, nil
}
