package fanout

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/iceberg-go"
	"golang.org/x/sync/errgroup"

	"icefs/tableformat/base/parallel"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/spill"
	"icefs/tableformat/storage"
)

const (
	// maxConcurrentFileOps bounds concurrent closes and removals. On a remote store, a close performs the upload.
	maxConcurrentFileOps = 16
	removalTimeout       = time.Minute
)

// fileSet holds the data files of one Writer.
type fileSet struct {
	writer  *Writer
	storage storage.Storage
	locationProvider
	// prefix starts every file name, and is unique to this Writer.
	prefix  string
	closing errgroup.Group

	mu        sync.Mutex
	files     []*dataFileWriter
	fileCount int
	openCount int // files that hold a descriptor between flushes
}

// dataFileWriter writes one data file. Its bytes go to storage if limits.openFiles permits, and
// otherwise stay in the spill file until it is closed.
type dataFileWriter struct {
	datafile.File
	partitionPath string

	set       *fileSet
	parquet   *parquet.Writer
	out       storage.Writer
	isCounted bool // in set.openCount
	isCreated bool
	spilled   []spill.Extent
}

// appendRowGroup adds g, unless it is empty, to a partition's file, and closes the file if isLast.
// Calls for one partition must not be concurrent.
func (s *fileSet) appendRowGroup(p *partitionWriter, g *parquet.RowGroup, isLast bool) error {
	if g.RowCount > 0 {
		if p.file != nil && p.file.parquet.Size()+g.Size() > int64(s.writer.options.TargetFileBytes) {
			s.finishFile(p)
		}
		if p.file == nil {
			if err := s.startFile(p, isLast); err != nil {
				return err
			}
		}
		p.rowGroupCount++
		if err := p.file.parquet.Append(g); err != nil {
			return err
		}
	}
	if isLast && p.file != nil {
		s.finishFile(p)
	}
	return nil
}

func (s *fileSet) startFile(p *partitionWriter, isLast bool) error {
	w := s.writer
	f := &dataFileWriter{set: s, partitionPath: w.spec.FormatStoragePath(p.values)}
	f.File = datafile.File{Content: iceberg.EntryContentData, Format: iceberg.ParquetFile, SpecID: w.spec.ID, Partition: p.values}
	f.parquet, p.file = w.encoder.NewWriter(f), f
	s.mu.Lock()
	s.files, s.fileCount = append(s.files, f), s.fileCount+1
	f.Path = s.buildLocation(f.partitionPath, fmt.Sprintf("%s-%05d.parquet", s.prefix, s.fileCount))
	if f.isCounted = !isLast && s.openCount < w.limits.openFiles; f.isCounted {
		s.openCount++
	}
	s.mu.Unlock()
	if isLast || f.isCounted {
		return f.create()
	}
	return nil
}

func (f *dataFileWriter) create() (err error) {
	f.isCreated = true
	if f.out, err = f.set.storage.Create(f.set.writer.ctx, f.Path); err != nil {
		f.out = nil
	}
	return err
}

func (f *dataFileWriter) Write(data []byte) (int, error) {
	if f.out != nil {
		return f.out.Write(data)
	}
	region, err := f.set.writer.spill.Write(data)
	if err != nil {
		return 0, err
	}
	f.spilled = append(f.spilled, region)
	return len(data), nil
}

// finishFile closes a partition's file in the background.
func (s *fileSet) finishFile(p *partitionWriter) {
	f := p.file
	p.file = nil
	s.closing.Go(func() error { return s.writer.runUnlessFailed(f.close) })
}

func (f *dataFileWriter) close() error {
	s := f.set
	if f.out == nil {
		if err := f.create(); err != nil {
			return err
		}
	}
	for _, region := range f.spilled {
		if err := s.writer.spill.CopyExtent(f.out, region); err != nil {
			return err
		}
	}
	result, err := f.parquet.Close()
	if err != nil {
		return err
	}
	f.RowCount, f.Size, f.Stats, f.SplitOffsets = result.RowCount, result.Size, result.Stats, result.SplitOffsets
	err = f.out.Close()
	f.parquet, f.out, f.spilled = nil, nil, nil
	if f.isCounted {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.openCount--
	}
	return err
}

// wait waits for the background closes, which record any error in the Writer.
func (s *fileSet) wait() { _ = s.closing.Wait() }

// listFiles returns the files ordered by partition, then by row order.
func (s *fileSet) listFiles() []*datafile.File {
	slices.SortStableFunc(s.files, func(a, b *dataFileWriter) int { return strings.Compare(a.partitionPath, b.partitionPath) })
	files := make([]*datafile.File, len(s.files))
	for i, f := range s.files {
		files[i] = new(f.File)
	}
	return files
}

// removeAll deletes the files and the directories that become empty, even after cancellation. A file
// that it cannot delete is an orphan, which no reader sees.
func (s *fileSet) removeAll() {
	if len(s.files) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.writer.ctx), removalTimeout)
	defer cancel()
	_ = parallel.ForEachWithLimit(context.Background(), maxConcurrentFileOps, len(s.files), func(_ context.Context, i int) error {
		f := s.files[i]
		if f.out != nil {
			f.out.Abort()
		}
		for location := f.Path; f.isCreated && len(location) > len(s.root) && s.storage.Remove(ctx, location) == nil; {
			location = location[:max(strings.LastIndexByte(location, '/'), 0)]
		}
		return nil
	})
	s.files, s.openCount = nil, 0
}
