package cache

const (
	// Badger maps all that it stores into the process, so large values are plain files.
	minLargeValueBytes = 8 << 10
	maxLargeValueBytes = 2 << 30
)

// Get returns a value that the caller may keep and change. A nil Store has none.
func (s *Store) Get(key string) ([]byte, bool) {
	if s == nil {
		return nil, false
	}
	digest := hashKey(key)
	value, ok := s.largeValues.read(digest)
	if !ok {
		value, ok = s.smallValues.get(digest)
	}
	s.recordLookup(ok)
	return value, ok
}

// Put stores a copy of value if it can. A later Get may still miss.
func (s *Store) Put(key string, value []byte) {
	if s == nil {
		return
	}
	digest := hashKey(key)
	if len(value) < minLargeValueBytes {
		s.smallValues.put(digest, value)
		return
	}
	s.largeValues.put(digest, value)
}
