package tabletest

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"icefs/tableformat/storage"
)

// HookedStorage passes each call through a hook, which may fail it before or after it has had its effect.
type HookedStorage struct {
	storage.Storage
	hook atomic.Pointer[StorageHook]
}

type StorageHook func(call StorageCall, proceed func() error) error

type StorageCall struct {
	Method    string
	Locations []string
}

func (s *HookedStorage) SetHook(hook StorageHook) { s.hook.Store(&hook) }

func (s *HookedStorage) runHook(name string, locations []string, proceed func() error) error {
	if hook := s.hook.Load(); hook != nil && *hook != nil {
		return (*hook)(StorageCall{name, locations}, proceed)
	}
	return proceed()
}

func callHooked[T any](s *HookedStorage, name, location string, proceed func() (T, error)) (result T, err error) {
	err = s.runHook(name, []string{location}, func() (err error) {
		result, err = proceed()
		return err
	})
	return result, err
}

func (s *HookedStorage) Open(ctx context.Context, location string, size int64) (storage.File, error) {
	return callHooked(s, "Open", location, func() (storage.File, error) { return s.Storage.Open(ctx, location, size) })
}

func (s *HookedStorage) ReadFile(ctx context.Context, location string) ([]byte, error) {
	return callHooked(s, "ReadFile", location, func() ([]byte, error) { return s.Storage.ReadFile(ctx, location) })
}

func (s *HookedStorage) Stat(ctx context.Context, location string) (storage.FileInfo, error) {
	return callHooked(s, "Stat", location, func() (storage.FileInfo, error) { return s.Storage.Stat(ctx, location) })
}

func (s *HookedStorage) List(ctx context.Context, dir string) ([]storage.FileInfo, error) {
	return callHooked(s, "List", dir, func() ([]storage.FileInfo, error) { return s.Storage.List(ctx, dir) })
}

func (s *HookedStorage) Create(ctx context.Context, location string) (storage.Writer, error) {
	w, err := callHooked(s, "Create", location, func() (storage.Writer, error) { return s.Storage.Create(ctx, location) })
	if err != nil {
		return nil, err
	}
	return hookedWriter{w, s, location}, nil
}

func (s *HookedStorage) Sync(ctx context.Context, locations []string) error {
	return s.runHook("Sync", locations, func() error { return s.Storage.Sync(ctx, locations) })
}

func (s *HookedStorage) Publish(ctx context.Context, location string, data []byte) error {
	return s.runHook("Publish", []string{location}, func() error { return s.Storage.Publish(ctx, location, data) })
}

func (s *HookedStorage) Replace(ctx context.Context, location string, data []byte) error {
	return s.runHook("Replace", []string{location}, func() error { return s.Storage.Replace(ctx, location, data) })
}

func (s *HookedStorage) Remove(ctx context.Context, location string) error {
	return s.runHook("Remove", []string{location}, func() error { return s.Storage.Remove(ctx, location) })
}

type hookedWriter struct {
	storage.Writer
	storage  *HookedStorage
	location string
}

func (w hookedWriter) Write(p []byte) (int, error) {
	return callHooked(w.storage, "Write", w.location, func() (int, error) { return w.Writer.Write(p) })
}

func (w hookedWriter) Close() error {
	err := w.storage.runHook("Close", []string{w.location}, w.Writer.Close)
	if err != nil {
		w.Abort()
	}
	return err
}

// CountCalls returns how many storage calls with the given name run makes for locations that contain substring.
func (f *Fixture) CountCalls(name, substring string, run func()) (count int) {
	var mu sync.Mutex
	f.Storage.SetHook(func(call StorageCall, proceed func() error) error {
		if call.Method == name && strings.Contains(call.Locations[0], substring) {
			mu.Lock()
			count++
			mu.Unlock()
		}
		return proceed()
	})
	defer f.Storage.SetHook(nil)
	run()
	return count
}

var ErrInjected = errors.New("injected failure")
