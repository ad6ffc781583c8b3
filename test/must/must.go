// Package must panics on an error, for the setup steps of tests.
package must

// Do panics unless err is nil.
func Do(err error) {
	if err != nil {
		panic(err)
	}
}

// Get returns value, or panics if err is not nil.
func Get[T any](value T, err error) T {
	Do(err)
	return value
}
