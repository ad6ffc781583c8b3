package client

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-isatty"
	"github.com/schollz/progressbar/v3"
)

const unknownPercent = -1

// showProgress polls getProgress and draws a progress bar until hide is called, if standard error is a terminal.
// A total of 0 is unknown.
func showProgress(getProgress func() (done, total int64, unit string)) (hide func()) {
	if !isatty.IsTerminal(os.Stderr.Fd()) {
		return func() {}
	}
	bar := progressbar.NewOptions(100, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetWidth(30),
		progressbar.OptionSetTheme(progressbar.ThemeASCII), progressbar.OptionShowDescriptionAtLineEnd(),
		progressbar.OptionSetElapsedTime(true), progressbar.OptionSetPredictTime(false))
	stop := make(chan struct{})
	var renderer sync.WaitGroup
	renderer.Go(func() {
		for {
			percent, description := describeProgress(getProgress())
			if percent == unknownPercent {
				_ = bar.Set(0)
				bar.ChangeMax(-1) // a spinner
			} else {
				bar.ChangeMax(100)
				_ = bar.Set(percent)
			}
			bar.Describe(description)
			select {
			case <-stop:
				_ = bar.Clear()
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
	})
	return func() {
		close(stop)
		renderer.Wait()
	}
}

// describeProgress returns at most 99 percent: the bar stops updating at 100, but a commit or another phase may follow.
func describeProgress(done, total int64, unit string) (percent int, description string) {
	formatAmount := func(amount int64) string { return fmt.Sprint(amount, " ", unit) }
	if unit == "bytes" {
		formatAmount = formatBytes
	}
	switch {
	case total > 0:
		return int(min(100*done/total, 99)), formatAmount(done) + " of " + formatAmount(total)
	case done > 0:
		return unknownPercent, formatAmount(done)
	}
	return unknownPercent, "working"
}

func formatBytes(size int64) string { return humanize.IBytes(uint64(size)) }

// byteCounter is the progress of a series of copies.
type byteCounter struct {
	copied atomic.Int64
	total  int64
	buffer []byte
}

func (c *byteCounter) getProgress() (done, total int64, unit string) {
	return c.copied.Load(), c.total, "bytes"
}

// copyAll differs from io.Copy in that it reports which side failed, and never uses
// copy_file_range or sendfile, which rely on the size that stat reports.
func (c *byteCounter) copyAll(destination io.Writer, source io.Reader) (readErr, writeErr error) {
	if c.buffer == nil {
		c.buffer = make([]byte, 1<<20)
	}
	for {
		n, readErr := source.Read(c.buffer)
		if _, err := destination.Write(c.buffer[:n]); err != nil {
			return nil, err
		}
		c.copied.Add(int64(n))
		if errors.Is(readErr, io.EOF) {
			return nil, nil
		}
		if readErr != nil {
			return readErr, nil
		}
	}
}
