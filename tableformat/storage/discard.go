package storage

import "context"

// DiscardWrites returns s with a Create that stores nothing, and a Remove that removes nothing.
func DiscardWrites(s Storage) Storage { return discardingStorage{s} }

type discardingStorage struct{ Storage }

func (discardingStorage) Create(context.Context, string) (Writer, error) {
	return discardingWriter{}, nil
}
func (discardingStorage) Remove(context.Context, string) error { return nil }

type discardingWriter struct{}

func (discardingWriter) Write(p []byte) (int, error) { return len(p), nil }
func (discardingWriter) Close() error                { return nil }
func (discardingWriter) Abort()                      {}
