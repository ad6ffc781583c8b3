package client

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"icefs/fusefs/compat"
	"icefs/fusefs/ingest"
	"icefs/fusefs/loader"
	"icefs/fusefs/scratch"
	"icefs/tableformat/input"
)

// StandardInputPath is the source that reads standard input.
const StandardInputPath = "-"

// source is one file of a load.
type source struct {
	loader.Source
	size int64
	// isStream is set for a pipe or terminal, whose size is unknown.
	isStream bool
}

func (s source) openFile() (*os.File, error) {
	if s.Path == StandardInputPath {
		return os.Stdin, nil
	}
	return os.Open(s.Path)
}

// sumSourceSizes returns 0 if a size is unknown.
func sumSourceSizes(sources []source) (total int64) {
	for _, s := range sources {
		if total += s.size; s.isStream {
			return 0
		}
	}
	return total
}

// sourceLister expands the arguments of a load to files.
type sourceLister struct {
	format string
	// rejectsInfo is nil unless the rejects file exists.
	rejectsInfo fs.FileInfo
	sources     []source
}

// listSources validates all paths before a long copy starts.
func listSources(options LoadOptions) ([]source, error) {
	l := sourceLister{format: options.Format}
	l.rejectsInfo, _ = os.Stat(options.RejectsPath)
	for _, path := range options.Sources {
		if err := l.addArgument(path); err != nil {
			return nil, err
		}
	}
	if options.Mode == ingest.ModeInsert && !options.IsForced {
		return removeRepeatedPaths(l.sources)
	}
	return l.sources, nil
}

// removeRepeatedPaths keeps one source for a file that several arguments name, such as dir and dir/a.csv.
// It prefers the one with the most key=value names, which supply column values.
func removeRepeatedPaths(sources []source) (unique []source, err error) {
	indexByPath := map[string]int{}
	for _, s := range sources {
		path, err := filepath.Abs(s.Path)
		if err != nil {
			return nil, err
		}
		if index, isRepeated := indexByPath[path]; !isRepeated {
			indexByPath[path], unique = len(unique), append(unique, s)
		} else if len(s.Partition) > len(unique[index].Partition) {
			unique[index] = s
		}
	}
	return unique, nil
}

func (l *sourceLister) addArgument(path string) error {
	if path == StandardInputPath {
		return l.addUnnamed(path)
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		partition, err := listTrailingKeyValues(path)
		if err != nil {
			return err
		}
		return l.addDirectory(path, partition)
	case os.SameFile(info, l.rejectsInfo):
		return fmt.Errorf("%s is both a source and the rejects file", path)
	case path == "/dev/stdin" || filepath.Dir(path) == "/dev/fd" || filepath.Dir(path) == "/proc/self/fd":
		return l.addUnnamed(path)
	}
	return l.addFile(path, info, nil)
}

// addUnnamed gives all streams one name in the load history, since the number of a descriptor differs between runs.
func (l *sourceLister) addUnnamed(path string) error {
	if l.format == "" {
		return fmt.Errorf("cannot determine the format of %s, which has no file name: pass --format", path)
	}
	l.sources = append(l.sources, source{Source: loader.Source{Path: path, Name: "stdin." + l.format, Format: l.format}, isStream: true})
	return nil
}

func (l *sourceLister) addFile(path string, info fs.FileInfo, partition []string) error {
	name := filepath.Base(path)
	s := source{Source: loader.Source{Path: path, Name: name, Partition: partition}, size: info.Size(), isStream: !info.Mode().IsRegular()}
	if !hasFormatExtension(name) {
		s.Format = l.format
	}
	if err := input.ExplainUnknownName(name); err != nil && s.Format == "" {
		return fmt.Errorf("cannot determine the format of %s without --format: %w", path, err)
	}
	// In a table, a hidden name would be scratch, and have no load record to look up.
	if visible := strings.TrimLeft(name, "._"); input.ExplainUnknownName(visible) == nil {
		s.Name = visible
	}
	l.sources = append(l.sources, s)
	return nil
}

// hasFormatExtension is false for .txt and for Hive's names, which files of any text format have.
func hasFormatExtension(name string) bool {
	_, isKnown := input.GetFormat(name)
	return isKnown && slices.ContainsFunc(strings.Split(name, ".")[1:], func(extension string) bool {
		_, isFormat := input.ParseFormat(extension)
		return isFormat && !strings.EqualFold(extension, "txt")
	})
}

// addDirectory skips only what cannot have rows. partition has the key=value names down to and including dir.
func (l *sourceLister) addDirectory(dir string, partition []string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(dir, entry.Name())
		info, err := os.Stat(path)
		switch {
		case err != nil:
		case info.IsDir() && ingest.IsKeyValue(name) && name[0] != '.':
			err = l.addDirectory(path, append(slices.Clip(partition), name))
		case !info.IsDir() && (compat.IsMarker(name) || info.Size() == 0 && scratch.IsScratchName(name) || os.SameFile(info, l.rejectsInfo)):
		case scratch.IsScratchName(name):
			err = fmt.Errorf("%s is hidden or temporary, so it may be unfinished: remove it, or pass the files to load by name", path)
		case info.IsDir():
			err = l.addDirectory(path, partition)
		default:
			err = l.addFile(path, info, partition)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// listTrailingKeyValues returns year=2024 and month=01 for data/year=2024/month=01.
func listTrailingKeyValues(dir string) (names []string, err error) {
	for dir, err = filepath.Abs(dir); err == nil && ingest.IsKeyValue(filepath.Base(dir)); dir = filepath.Dir(dir) {
		names = slices.Insert(names, 0, filepath.Base(dir))
	}
	return names, err
}
