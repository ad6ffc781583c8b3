package avro

import (
	"math"
	"runtime"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/filefield"
)

// rowDecoder appends records to the vectors of a batch. Each value's decoder is chosen once, from the schema.
type rowDecoder struct {
	cursor Cursor
	root   valueDecoder
	// batchBytes and rowBytes estimate the memory of the finished rows, and that of the current row without its strings.
	batchBytes, rowBytes int
}

// valueDecoder appends one value to vector at each call of decode. It panics as a Cursor does, or with an errkind error.
type valueDecoder struct {
	vector *batch.Vector
	decode func()
	// fixedBytes bounds the memory of a value apart from the bytes that it consumes, and apart from items.
	fixedBytes int
}

func newRowDecoder(record *Type, fields []filefield.Field) (_ *rowDecoder, err error) {
	defer recoverDecodeError(&err)
	d := &rowDecoder{}
	root := filefield.Field{Type: &iceberg.StructType{}, Children: fields}
	d.root = d.compile(record, root, batch.NewVector(root.ResolveType()))
	return d, nil
}

// recoverDecodeError, when deferred, converts the panic of a valueDecoder to an error.
func recoverDecodeError(err *error) {
	switch cause := recover().(type) {
	case nil:
	case runtime.Error, string:
		*err = newDamagedError("a record does not match the schema")
	case error:
		*err = cause
	default:
		panic(cause)
	}
}

// decodeUntilFull decodes up to recordCount records, and returns the number that remain.
func (d *rowDecoder) decodeUntilFull(recordCount int) (_ int, err error) {
	defer recoverDecodeError(&err)
	for ; recordCount > 0 && !d.isFull(); recordCount-- {
		start := d.cursor.Offset
		d.rowBytes = d.root.fixedBytes
		d.root.decode()
		d.reserve(d.cursor.Offset - start)
		d.batchBytes += d.rowBytes
	}
	return recordCount, nil
}

func (d *rowDecoder) isFull() bool { return d.batchBytes >= targetBatchBytes }

func (d *rowDecoder) reset() {
	d.root.vector.Reset()
	d.batchBytes = 0
}

func (d *rowDecoder) reserve(size int) {
	if d.rowBytes += size; d.rowBytes > filefield.MaxRowBytes {
		panic(filefield.ErrRowTooLarge)
	}
}

// compile returns the decoder of the values of type t into v, a vector of field.
func (d *rowDecoder) compile(t *Type, field filefield.Field, v *batch.Vector) valueDecoder {
	const bytesPerValue = 8
	if field.ReadError != nil {
		panic(errkind.GetKind(field.ReadError).Errorf("column %q: %w", field.Name, field.ReadError))
	}
	decoder := valueDecoder{vector: v}
	switch t.Kind {
	case Null:
		decoder.decode = v.AppendNull
	case Union:
		return d.compileUnion(t, field, v)
	case Record:
		decoder.decode, decoder.fixedBytes = d.compileRecord(t, field.Children, v.Children, v.EndRow)
	case Array, Map:
		decoder.decode = d.compileItems(t, field, v)
	default:
		decoder.decode = compilePrimitive(&d.cursor, t, field.Name, v)
		for _, symbol := range t.node.Symbols {
			decoder.fixedBytes = max(decoder.fixedBytes, len(symbol))
		}
	}
	decoder.fixedBytes += bytesPerValue
	return decoder
}

func (d *rowDecoder) compileUnion(t *Type, field filefield.Field, v *batch.Vector) valueDecoder {
	branches, fixedBytes, c := make([]func(), len(t.Branches)), 0, &d.cursor
	for i, branch := range t.Branches {
		decoder := d.compile(branch, field, v)
		branches[i], fixedBytes = decoder.decode, max(fixedBytes, decoder.fixedBytes)
	}
	return valueDecoder{v, func() { branches[c.ReadLong()]() }, fixedBytes}
}

// compileRecord decodes fields into vectors, skips the record's other fields, and then calls finish.
func (d *rowDecoder) compileRecord(t *Type, fields []filefield.Field, vectors []*batch.Vector, finish func()) (_ func(), fixedBytes int) {
	steps := make([]func(), len(t.Fields))
	for i, stored := range t.Fields {
		steps[i] = func() { d.cursor.SkipValue(stored.Type) }
	}
	for i, field := range fields {
		decoder := d.compile(t.Fields[field.Index].Type, field, vectors[i])
		steps[field.Index], fixedBytes = decoder.decode, fixedBytes+decoder.fixedBytes
	}
	return func() {
		for _, step := range steps {
			step()
		}
		finish()
	}, fixedBytes
}

func (d *rowDecoder) compileItems(t *Type, field filefield.Field, v *batch.Vector) func() {
	c, item := &d.cursor, valueDecoder{}
	switch {
	case t.Kind == Map:
		keys, value := v.Children[0], d.compile(t.Items, field.Children[1], v.Children[1])
		item.fixedBytes, item.decode = 2*value.fixedBytes, func() {
			appendBytes(keys, c.ReadBytes())
			value.decode()
		}
	case isPairArray(t):
		item.decode, item.fixedBytes = d.compileRecord(t.Items, field.Children, v.Children, func() {})
	default:
		item = d.compile(t.Items, field.Children[0], v.Children[0])
	}
	return func() {
		// Cursor.ReadItemCount would reject items that have no bytes, such as nulls.
		for n := c.ReadLong(); n != 0; n = c.ReadLong() {
			if n < 0 {
				n = -n
				c.ReadLong() // the size of the items in bytes
			}
			d.reserve(int(min(uint64(n), filefield.MaxRowBytes)) * item.fixedBytes)
			for range n {
				item.decode()
			}
		}
		v.EndRow()
	}
}

func appendBytes(v *batch.Vector, value []byte) {
	v.Bytes = append(batch.Grow(v.Bytes, len(value)), value...)
	v.EndRow()
}

func compilePrimitive(c *Cursor, t *Type, name string, v *batch.Vector) func() {
	_, factor := resolvePrimitiveType(t)
	readBytes := c.ReadBytes
	if t.Kind == Fixed {
		readBytes = func() []byte { return c.ReadFixed(t.Size) }
	}
	switch _, isDecimal := v.Type.(iceberg.DecimalType); {
	case isDecimal:
		isWide := batch.GetLayout(v.Type) == batch.LayoutBytes
		return func() {
			value, ok := batch.DecimalFromBytes(readBytes())
			if hi, lo := value.Decimal(); !ok || !isWide && hi != int64(lo)>>63 {
				panic(errkind.Invalid.Errorf("column %q: a stored value does not fit the column's type %s", name, v.Type))
			}
			if isWide {
				v.AppendValue(value)
			} else {
				v.Int64 = append(v.Int64, value.Int())
				v.EndRow()
			}
		}
	case t.Kind == Bytes:
		return func() { appendBytes(v, c.ReadBytes()) }
	case t.Kind == Fixed:
		return func() { appendBytes(v, readBytes()) }
	case t.node.Type == "enum":
		return func() {
			v.Bytes = append(v.Bytes, t.node.Symbols[c.ReadLong()]...)
			v.EndRow()
		}
	case t.Kind == Boolean:
		return func() {
			v.Int32 = append(v.Int32, int32(min(c.ReadFixed(1)[0], 1)))
			v.EndRow()
		}
	case t.Kind == Double:
		return func() {
			v.Float64 = append(v.Float64, c.ReadDouble())
			v.EndRow()
		}
	case batch.GetLayout(v.Type) == batch.LayoutFloat64:
		return func() {
			v.Float64 = append(v.Float64, float64(c.ReadFloat()))
			v.EndRow()
		}
	case t.Kind == Float:
		return func() {
			v.Float32 = append(v.Float32, c.ReadFloat())
			v.EndRow()
		}
	case batch.GetLayout(v.Type) == batch.LayoutInt32:
		return func() {
			n := c.ReadLong()
			if int64(int32(n)) != n {
				panic(newDamagedError("column %q: the int %d has more than 32 bits", name, n))
			}
			v.Int32 = append(v.Int32, int32(n))
			v.EndRow()
		}
	}
	lowest, highest := math.MinInt64/factor, math.MaxInt64/factor
	return func() {
		n := c.ReadLong()
		if n < lowest || n > highest {
			panic(errkind.Invalid.Errorf("column %q: the timestamp of %d milliseconds is out of Iceberg's range", name, n))
		}
		v.Int64 = append(v.Int64, n*factor)
		v.EndRow()
	}
}
