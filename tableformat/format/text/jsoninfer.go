package text

import "errors"

var errEmptyKey = errors.New("a JSON key is empty, and cannot name a column; rename the key, " +
	"or create the table first with a map or a string for the object that has it")

// CheckObject returns the error that ObserveObject would, without recording anything.
func (ti *TypeInferrer) CheckObject(data []byte) error {
	s := jsonScanner{data: data}
	if err := ti.checkJSON(&s, 0); err != nil {
		return err
	}
	return s.checkEnd()
}

// checkJSON accepts a nil ti, for a new column.
func (ti *TypeInferrer) checkJSON(s *jsonScanner, depth int) error {
	c := s.peek()
	if c != '{' && c != '[' || ti != nil && ti.seen&classString != 0 {
		_, err := s.readRawValue(depth)
		return err
	}
	return s.forEachItem(depth, func(name []byte) error {
		var inner *TypeInferrer
		switch {
		case c == '{' && isBlank(name):
			return errEmptyKey
		case ti == nil:
		case c == '[':
			inner = ti.element
		default:
			if i, ok := ti.findFieldIndex(name); ok {
				inner = ti.fields[i]
			}
		}
		return inner.checkJSON(s, depth+1)
	})
}

// ObserveObject records one JSON object. A string such as 24/03/2021 is a date only with a dateOrder, as in Settings.
func (ti *TypeInferrer) ObserveObject(data []byte, dateOrder string) error {
	s := jsonScanner{data: data, dateOrder: dateOrder}
	addedCount := 0
	if err := ti.observeJSON(&s, 0, &addedCount); err != nil {
		return err
	}
	if addedCount > 0 && ti.countColumns() > MaxColumns {
		return ErrTooManyColumns
	}
	return s.checkEnd()
}

func (ti *TypeInferrer) countColumns() int {
	count := len(ti.fields)
	for _, field := range ti.fields {
		count += field.countColumns()
	}
	if ti.element != nil {
		count += ti.element.countColumns()
	}
	return count
}

// observeJSON adds the number of new fields to *added.
func (ti *TypeInferrer) observeJSON(s *jsonScanner, depth int, added *int) error {
	if ti.seen&classString != 0 {
		_, err := s.readRawValue(depth)
		return err
	}
	switch s.peek() {
	case '{':
		ti.seen |= classObject
		return s.forEachItem(depth, func(name []byte) error {
			i, ok := ti.findFieldIndex(name)
			if !ok {
				if isBlank(name) {
					return errEmptyKey
				}
				if *added++; *added > MaxColumns {
					return ErrTooManyColumns
				}
				i = ti.addField(string(name))
			}
			return addParentName(ti.names[i], ti.fields[i].observeJSON(s, depth+1, added))
		})
	case '[':
		if ti.seen |= classArray; ti.element == nil {
			ti.element = new(TypeInferrer)
		}
		return s.forEachItem(depth, func([]byte) error { return ti.element.observeJSON(s, depth+1, added) })
	case '"':
		text, err := s.readString()
		if err == nil && s.dateOrder != "" && hasLocalDateNotation(text) {
			ti.seen |= classifyDateTime(text, s.dateOrder)
		} else if err == nil {
			ti.seen |= classifyTime(text)
		}
		return err
	}
	word, err := s.readLiteral()
	if unsafeString(word) != "null" {
		ti.observeLiteral(word)
	}
	return err
}

// addParentName prefixes the column name of an errEmptyKey with name.
func addParentName(name string, err error) error {
	if err == nil || !errors.Is(err, errEmptyKey) {
		return err
	}
	if inner, ok := errors.AsType[*ColumnError](err); ok {
		name = JoinName(name, inner.Column)
	}
	return &ColumnError{name, errEmptyKey}
}

// GetField returns the inferrer of a column or struct field, and adds it if it is new.
func (ti *TypeInferrer) GetField(name string) *TypeInferrer {
	i, ok := ti.findFieldIndex([]byte(name))
	if !ok {
		i = ti.addField(name)
	}
	return ti.fields[i]
}

func (ti *TypeInferrer) findFieldIndex(name []byte) (int, bool) {
	if i, ok := ti.index[string(name)]; ok {
		return i, true
	}
	i, ok := ti.index[FoldName(string(name))]
	return i, ok
}

func (ti *TypeInferrer) addField(name string) (index int) {
	if ti.index == nil {
		ti.index = map[string]int{}
	}
	index = len(ti.fields)
	ti.index[FoldName(name)], ti.index[name] = index, index
	ti.names, ti.fields = append(ti.names, name), append(ti.fields, new(TypeInferrer))
	return index
}
