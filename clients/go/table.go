package betahat

import (
	"encoding/binary"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"

	pb "betahat.invalid/betahat/betahatv1"
)

const (
	chunkBytes = 2 << 20
	// An answer can be much wider than its question.
	chunkRows = 1 << 15
	// math.NaN has other bits than the NaN of other languages, and they would change a version's digest.
	usualNaN = 0x7ff8 << 48
)

// Table is named columns of equal length.
type Table struct {
	names   []string
	columns map[string]*column
}

type column struct {
	width   int       // the numbers in each row, or 0 for text
	numbers []float64 // row after row
	axis    []float64
	texts   []*string
}

func (c *column) len() int {
	if c.width == 0 {
		return len(c.texts)
	}
	return len(c.numbers) / c.width
}

// Names lists the columns in their order.
func (t *Table) Names() []string { return slices.Clone(t.names) }

// Len counts the rows.
func (t *Table) Len() int {
	if len(t.names) == 0 {
		return 0
	}
	return t.columns[t.names[0]].len()
}

// Numbers returns a numeric column, in which a number that does not exist is NaN. A block comes row after row.
func (t *Table) Numbers(name string) ([]float64, error) {
	found := t.columns[name]
	if found == nil || len(found.texts) > 0 {
		return nil, t.absent("numeric", name)
	}
	return found.numbers, nil
}

// Texts returns a text column, in which a missing value is nil.
func (t *Table) Texts(name string) ([]*string, error) {
	found := t.columns[name]
	if found == nil || len(found.numbers) > 0 {
		return nil, t.absent("text", name)
	}
	return found.texts, nil
}

func (t *Table) absent(kind, name string) error {
	return invalid("UNKNOWN_COLUMN", "there is no %s column `%s` among %s", kind, name, strings.Join(t.names, ", "))
}

// Chunks cuts the table into at least one message, each of about 2 MiB at most.
func (t *Table) Chunks() iter.Seq[*pb.Table] {
	return func(yield func(*pb.Table) bool) {
		rows, step := t.Len(), t.chunkRows()
		for start := 0; start < max(rows, 1); start += step {
			if !yield(t.encode(start, min(start+step, rows))) {
				return
			}
		}
	}
}

func (t *Table) chunkRows() int {
	size := 0
	for _, column := range t.columns {
		size += 8*len(column.numbers) + 4*len(column.texts)
		levels, _ := encodeTexts(column.texts)
		for _, level := range levels {
			size += len(level)
		}
	}
	return int(min(max(int64(t.Len())*chunkBytes/int64(max(size, 1)), 1), chunkRows))
}

func (t *Table) encode(start, end int) *pb.Table {
	var columns []*pb.Column
	for _, name := range t.names {
		column, last := t.columns[name], len(columns)-1
		numbers := column.numbers[start*column.width : end*column.width]
		switch {
		case column.width == 0:
			levels, codes := encodeTexts(column.texts[start:end])
			columns = append(columns, &pb.Column{Name: name, Texts: levels, PackedCodes: codes})
		case column.width > 1 || len(column.axis) > 0:
			columns = append(columns, &pb.Column{
				Name: name, Width: uint32(column.width), Axis: column.axis, PackedNumbers: pack(nil, numbers),
			})
		case last >= 0 && len(columns[last].Names) > 0:
			columns[last].Names = append(columns[last].Names, name)
			columns[last].PackedNumbers = pack(columns[last].PackedNumbers, numbers)
		default:
			columns = append(columns, &pb.Column{Names: []string{name}, PackedNumbers: pack(nil, numbers)})
		}
	}
	return &pb.Table{Columns: columns}
}

func pack(packed []byte, numbers []float64) []byte {
	packed = slices.Grow(packed, 8*len(numbers))
	for _, number := range numbers {
		bits := math.Float64bits(number)
		if math.IsNaN(number) {
			bits = usualNaN
		}
		packed = binary.LittleEndian.AppendUint64(packed, bits)
	}
	return packed
}

func encodeTexts(texts []*string) (levels []string, codes []byte) {
	positions := map[string]int{}
	for _, text := range texts {
		code := -1
		if text != nil {
			var known bool
			if code, known = positions[*text]; !known {
				code, positions[*text], levels = len(levels), len(levels), append(levels, *text)
			}
		}
		codes = binary.LittleEndian.AppendUint32(codes, uint32(code))
	}
	return levels, codes
}

// DecodeTable reads a table from its chunks, in the plain form or the packed.
func DecodeTable(chunks ...*pb.Table) (*Table, error) {
	table := &Table{columns: map[string]*column{}}
	for _, chunk := range chunks {
		for _, message := range chunk.GetColumns() {
			whole, ok := decodeColumn(message)
			if !ok {
				return nil, badResponse("has a malformed column")
			}
			if len(message.Names) == 0 {
				table.extend(message.Name, whole)
			}
			for i, name := range message.Names {
				rows := len(whole.numbers) / len(message.Names)
				table.extend(name, &column{width: 1, numbers: whole.numbers[i*rows : (i+1)*rows]})
			}
		}
	}
	for _, column := range table.columns {
		if column.len() != table.Len() {
			return nil, badResponse("has columns of unequal length")
		}
	}
	return table, nil
}

func (t *Table) extend(name string, part *column) {
	if t.columns[name] == nil {
		t.names, t.columns[name] = append(t.names, name), &column{width: part.width, axis: part.axis}
	}
	whole := t.columns[name]
	whole.numbers, whole.texts = append(whole.numbers, part.numbers...), append(whole.texts, part.texts...)
}

func decodeColumn(message *pb.Column) (*column, bool) {
	decoded := &column{}
	switch {
	case len(message.PackedCodes) > 0:
		codes := make([]int32, (len(message.PackedCodes)+3)/4)
		if _, err := binary.Decode(message.PackedCodes, binary.LittleEndian, codes); err != nil {
			return nil, false
		}
		decoded.texts = make([]*string, len(codes))
		for row, code := range codes {
			if int(code) >= len(message.Texts) {
				return nil, false
			} else if code >= 0 {
				decoded.texts[row] = &message.Texts[code]
			}
		}
	case len(message.Texts)+len(message.Booleans) > 0:
		for row := range message.Texts {
			decoded.texts = append(decoded.texts, &message.Texts[row])
		}
		for _, value := range message.Booleans {
			text := strconv.FormatBool(value)
			decoded.texts = append(decoded.texts, &text)
		}
	default:
		decoded.width, decoded.axis = max(int(message.Width), 1), message.Axis
		decoded.numbers = make([]float64, (len(message.PackedNumbers)+7)/8)
		if _, err := binary.Decode(message.PackedNumbers, binary.LittleEndian, decoded.numbers); err != nil {
			return nil, false
		}
		decoded.numbers = append(decoded.numbers, message.Numbers...)
	}
	for _, row := range message.Nulls {
		if int64(row) >= int64(decoded.len()) {
			return nil, false
		} else if decoded.width == 0 {
			decoded.texts[row] = nil
		}
		for position := range decoded.width {
			decoded.numbers[int(row)*decoded.width+position] = math.NaN()
		}
	}
	return decoded, true
}
