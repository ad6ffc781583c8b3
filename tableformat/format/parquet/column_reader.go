package parquet

import (
	"encoding/binary"
	"math/bits"

	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

const (
	// Limits for one column of one batch, which may be a single row.
	maxBatchColumnBytes  = 1 << 30
	maxBatchColumnLevels = 1 << 25
	// levelLookahead is the number of repetition levels that are decoded ahead to find row boundaries.
	levelLookahead = 1024
)

var errRowsTooLarge = errkind.TooLarge.Errorf("one batch of rows has more than %d values or %d bytes in a column",
	maxBatchColumnLevels, maxBatchColumnBytes)

// columnReader decodes one column chunk in batches of rows.
type columnReader struct {
	field   Field
	convert valueConverter
	pages   pageReader

	// The output of readRows: the non-null values and the levels. Outside lists, repetitions is empty, and so is definitions if no
	// value is null.
	values                   *batch.Vector
	definitions, repetitions []int32

	dictionary      *batch.Vector
	physicalValues  *batch.Vector // values before conversion
	indexes         []int32
	laterLevelCount int64 // in the pages after the current one

	// The current page.
	pageLevelCount                 int // not yet read
	definitionRuns, repetitionRuns rleDecoder
	lookahead, lookaheadBuffer     []int32 // repetition levels decoded and not yet used
	decoder                        valueDecoder
}

func (p *rowGroupReader) addColumn(field Field) *columnReader {
	element := &p.reader.meta.Schema[field.ElementIndex]
	meta := &p.rowGroup.Columns[field.ColumnIndex].MetaData
	c := &columnReader{
		field:           field,
		pages:           pageReader{reader: p.reader, budget: &p.pageBudget, meta: meta, offset: GetChunkOffset(meta)},
		values:          batch.NewVector(field.Type),
		laterLevelCount: meta.NumValues,
		decoder:         valueDecoder{physicalType: element.Type.V, width: getPhysicalWidth(element)},
	}
	if _, c.convert = resolveLeafType(element); c.convert != nil {
		c.physicalValues = batch.NewVector(typesByPhysicalType[element.Type.V])
	}
	p.columns = append(p.columns, c)
	return c
}

// startChunk reads up to the first data page. columnCount columns share totalReadAheadBytes.
func (c *columnReader) startChunk(columnCount int) error {
	if c.pages.meta.Type != c.decoder.physicalType {
		return newDamagedError("a column chunk has type %s, and the schema has %s", c.pages.meta.Type, c.decoder.physicalType)
	}
	c.pages.acquireBuffers(columnCount)
	return c.advancePage()
}

// measureDictionary returns the mean and maximum length of the dictionary's byte arrays.
func (c *columnReader) measureDictionary() (mean, longest int) {
	if c.dictionary == nil || len(c.dictionary.Bytes) == 0 {
		return 0, 0
	}
	for i := range c.dictionary.Len {
		longest = max(longest, len(c.dictionary.BytesAt(i)))
	}
	return len(c.dictionary.Bytes) / c.dictionary.Len, longest
}

// readRows decodes the next rows. With isLastBatch, the chunk must have no further values.
func (c *columnReader) readRows(rows int, isLastBatch bool) error {
	c.values.Reset()
	c.definitions, c.repetitions = c.definitions[:0], c.repetitions[:0]
	read := c.readFlat
	if c.field.repetitionLevel > 0 {
		read = c.readRepeated
	}
	if err := read(rows); err != nil {
		return err
	}
	if isLastBatch && (c.pageLevelCount > 0 || c.laterLevelCount > 0) {
		return newDamagedError("a column has more rows than its row group")
	}
	return nil
}

func (c *columnReader) readFlat(rows int) error {
	for done := 0; done < rows; {
		if c.pageLevelCount == 0 {
			if err := c.advancePage(); err != nil {
				return err
			}
		}
		n := min(rows-done, c.pageLevelCount)
		present := n
		if c.field.definitionLevel > 0 && (len(c.definitions) > 0 || !c.definitionRuns.skipRun(c.field.definitionLevel, n)) {
			for len(c.definitions) < done {
				c.definitions = append(c.definitions, c.field.definitionLevel)
			}
			var err error
			if present, err = c.readDefinitions(n); err != nil {
				return err
			}
		}
		if err := c.readValues(present); err != nil {
			return err
		}
		c.pageLevelCount -= n
		done += n
	}
	return nil
}

// readRepeated reads up to the start of the row after the requested ones. A row can span pages.
func (c *columnReader) readRepeated(rows int) error {
	for c.pageLevelCount > 0 || c.laterLevelCount > 0 {
		if err := c.fillLookahead(); err != nil {
			return err
		}
		if len(c.repetitions) == 0 && c.lookahead[0] != 0 {
			return newDamagedError("the first repetition level of a column is not 0")
		}
		n := 0
		for ; n < len(c.lookahead) && (rows > 0 || c.lookahead[n] != 0); n++ {
			rows -= boolToInt(c.lookahead[n] == 0)
		}
		if c.repetitions = append(c.repetitions, c.lookahead[:n]...); len(c.repetitions) > maxBatchColumnLevels {
			return errRowsTooLarge
		}
		present, err := c.readDefinitions(n)
		if err == nil {
			err = c.readValues(present)
		}
		c.lookahead, c.pageLevelCount = c.lookahead[n:], c.pageLevelCount-n
		if err != nil || len(c.lookahead) > 0 {
			return err
		}
	}
	if rows > 0 {
		return errMissingRows
	}
	return nil
}

var errMissingRows = newDamagedError("a column has fewer rows than its row group")

func (c *columnReader) fillLookahead() error {
	if len(c.lookahead) > 0 {
		return nil
	}
	if c.pageLevelCount == 0 {
		if err := c.advancePage(); err != nil {
			return err
		}
	}
	c.lookaheadBuffer = resize(c.lookaheadBuffer, min(c.pageLevelCount, levelLookahead))
	c.lookahead = c.lookaheadBuffer
	return c.repetitionRuns.readValues(c.lookahead, c.field.repetitionLevel+1)
}

// readDefinitions appends n levels, and returns how many of them have a value.
func (c *columnReader) readDefinitions(n int) (present int, err error) {
	c.definitions = resize(c.definitions, len(c.definitions)+n)
	added, full := c.definitions[len(c.definitions)-n:], c.field.definitionLevel
	err = c.definitionRuns.readValues(added, full+1)
	for _, definition := range added {
		present += boolToInt(definition == full)
	}
	return present, err
}

func (c *columnReader) readValues(n int) error {
	if n == 0 {
		return nil
	}
	if !isDictionaryEncoding(c.decoder.encoding) {
		return c.decodeValues(c.values, n)
	}
	if c.dictionary == nil {
		return newDamagedError("a dictionary-encoded column has no dictionary page")
	}
	c.indexes = resize(c.indexes, n)
	if err := c.decoder.runs.readValues(c.indexes, int32(c.dictionary.Len)); err != nil {
		return err
	}
	if c.field.repetitionLevel > 0 && len(c.dictionary.Bytes) > 0 { // Outside lists, startColumns has bounded the size.
		size := len(c.values.Bytes)
		for _, index := range c.indexes {
			size += len(c.dictionary.BytesAt(int(index)))
		}
		if size > maxBatchColumnBytes {
			return errRowsTooLarge
		}
	}
	c.values.AppendRows(c.dictionary, c.indexes)
	return nil
}

func isDictionaryEncoding(encoding format.Encoding) bool {
	return encoding == plainDictionary || encoding == format.RLEDictionary
}

// decodeValues appends n values of the current page to dst, converted.
func (c *columnReader) decodeValues(dst *batch.Vector, n int) error {
	if c.convert == nil {
		return c.decoder.readValues(dst, n)
	}
	c.physicalValues.Reset()
	if err := c.decoder.readValues(c.physicalValues, n); err != nil {
		return err
	}
	dst.Len += n
	return c.convert(dst, c.physicalValues, &c.field)
}

// advancePage moves to the next page that has levels.
func (c *columnReader) advancePage() error {
	for c.pageLevelCount == 0 {
		if c.laterLevelCount <= 0 {
			return errMissingRows
		}
		page, err := c.pages.readPage()
		if err != nil {
			return err
		}
		switch header := &page.header; {
		case header.Type == format.DictionaryPage && header.DictionaryPageHeader.Valid:
			err = c.readDictionary(&header.DictionaryPageHeader.V, page.data)
		case header.Type == format.DataPage && header.DataPageHeader.Valid:
			err = c.startPageV1(&header.DataPageHeader.V, page.data)
		case header.Type == format.DataPageV2 && header.DataPageHeaderV2.Valid:
			err = c.startPageV2(&header.DataPageHeaderV2.V, page.data)
		case header.Type != format.IndexPage:
			err = newDamagedError("a page has the unknown type %d, or lacks the header of its type", header.Type)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *columnReader) readDictionary(header *format.DictionaryPageHeader, data []byte) error {
	if c.dictionary != nil || c.laterLevelCount != c.pages.meta.NumValues || header.NumValues < 0 ||
		(header.Encoding != format.Plain && header.Encoding != plainDictionary) {
		return newDamagedError("a dictionary page is not the first page of its chunk, or has an invalid header")
	}
	c.dictionary = batch.NewVector(c.field.Type)
	if err := c.decoder.startPage(format.Plain, data, int(header.NumValues)); err != nil || header.NumValues == 0 {
		return err
	}
	return c.decodeValues(c.dictionary, int(header.NumValues))
}

func (c *columnReader) startPageV1(header *format.DataPageHeader, data []byte) (err error) {
	n := int(header.NumValues)
	if data, err = startLevels(&c.repetitionRuns, c.field.repetitionLevel, header.RepetitionLevelEncoding, data, n); err != nil {
		return err
	}
	if data, err = startLevels(&c.definitionRuns, c.field.definitionLevel, header.DefinitionLevelEncoding, data, n); err != nil {
		return err
	}
	return c.startValues(header.Encoding, data, n)
}

// startLevels starts d on the levels at the beginning of a version 1 page, and returns the remaining bytes.
func startLevels(d *rleDecoder, maximum int32, encoding format.Encoding, data []byte, n int) ([]byte, error) {
	width := getLevelBitWidth(maximum)
	switch {
	case width == 0:
		return data, nil
	case encoding == format.RLE && len(data) >= 4:
		if size := int(binary.LittleEndian.Uint32(data)); size <= len(data)-4 {
			d.start(data[4:4+size], width)
			return data[4+size:], nil
		}
	case encoding == format.BitPacked && n >= 0:
		if size := (n*width + 7) / 8; size <= len(data) {
			d.start(repackLevels(data[:size], n, width), width)
			return data[size:], nil
		}
	}
	return nil, errTruncatedPage
}

func getLevelBitWidth(maximum int32) int { return bits.Len32(uint32(maximum)) }

// startPageV2 relies on the page reader having checked the levels' lengths.
func (c *columnReader) startPageV2(header *format.DataPageHeaderV2, data []byte) error {
	c.repetitionRuns.start(data[:header.RepetitionLevelsByteLength], getLevelBitWidth(c.field.repetitionLevel))
	data = data[header.RepetitionLevelsByteLength:]
	c.definitionRuns.start(data[:header.DefinitionLevelsByteLength], getLevelBitWidth(c.field.definitionLevel))
	return c.startValues(header.Encoding, data[header.DefinitionLevelsByteLength:], int(header.NumValues))
}

func (c *columnReader) startValues(encoding format.Encoding, data []byte, levels int) error {
	if levels < 0 || int64(levels) > c.laterLevelCount {
		return newDamagedError("a page declares %d values, and its column chunk has %d left", levels, c.laterLevelCount)
	}
	c.pageLevelCount, c.laterLevelCount = levels, c.laterLevelCount-int64(levels)
	return c.decoder.startPage(encoding, data, levels)
}
