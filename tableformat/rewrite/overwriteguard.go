package rewrite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/apache/iceberg-go"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/text"
	"icefs/tableformat/partition"
	"icefs/tableformat/scan"
	"icefs/tableformat/tablestate"
)

// overwriteGuard rejects an OverwritePartitions that would remove rows which the user probably intends
// to keep: those that the keys of another spec would keep, and those of a local period that the input lacks.
type overwriteGuard struct {
	listSpecs func(context.Context, *tablestate.State) ([]partition.Spec, error) // may be nil
	input     []*datafile.File
	// checks cache what they have read, so that a retry reads only files that have changed.
	checks []*coverageCheck
}

func (g *overwriteGuard) checkRemoval(ctx context.Context, state *tablestate.State, rows rowSet) error {
	rows, err := rows.rebind(state)
	if err != nil {
		return err
	}
	var specs []partition.Spec
	if g.listSpecs != nil {
		if specs, err = g.listSpecs(ctx, state); err != nil {
			return err
		}
	}
	// One row may differ from each row of the input in another spec's key, so all are checked together.
	keys := slices.Clone(rows.keys)
	var specNames []string
	for _, spec := range specs {
		keys = partition.AppendDistinct(keys, spec.Fields...)
		specNames = append(specNames, fmt.Sprintf("spec %d (%s)", spec.ID, formatKeyNames(spec.Fields)))
	}
	if len(specs) > 0 {
		if err := g.checkSpecKeys(ctx, state, rows, keys, strings.Join(specNames, " and ")); err != nil {
			currentSpecID := state.Metadata.DefaultPartitionSpec()
			return &tableformat.AmbiguousKeysError{TableName: state.Name[len(state.Name)-1], CurrentSpecID: currentSpecID, Err: err}
		}
	}
	return g.checkLocalPeriods(ctx, state, rows, keys)
}

func (g *overwriteGuard) checkSpecKeys(ctx context.Context, state *tablestate.State, rows rowSet, keys []partition.Field, specNames string) error {
	classifier := rowClassifier{keys: keys}
	switch tuple, err := g.findUncoveredTuple(ctx, state, rows, classifier); {
	case err != nil:
		return fmt.Errorf("cannot check which rows the keys of %s would keep: %w", specNames, err)
	case tuple != nil:
		return errkind.NotPermitted.Errorf("an overwrite by (%s) would remove rows that the keys of %s would keep, such as those of %s",
			formatKeyNames(rows.keys), specNames, classifier.formatTuple(tuple, "/"))
	}
	return nil
}

func (g *overwriteGuard) checkLocalPeriods(ctx context.Context, state *tablestate.State, rows rowSet, keys []partition.Field) error {
	zoneName := state.Metadata.Properties()[text.PropertyTimezone]
	if zoneName == "" || !slices.ContainsFunc(keys, partition.Field.HasLocalPeriods) {
		return nil
	}
	settings, err := text.ParseSettings(iceberg.Properties{text.PropertyTimezone: zoneName})
	if err != nil || settings.Zone == nil {
		return err
	}
	classifier := rowClassifier{keys: keys, zone: settings.Zone}
	switch tuple, err := g.findUncoveredTuple(ctx, state, rows, classifier); {
	case err != nil:
		return fmt.Errorf("cannot check the local periods (%s=%s) of the rows to remove: %w", text.PropertyTimezone, zoneName, err)
	case tuple != nil:
		return &tableformat.LocalPeriodError{ZoneProperty: text.PropertyTimezone, Zone: zoneName, Period: classifier.formatTuple(tuple, " and ")}
	}
	return nil
}

func (g *overwriteGuard) findUncoveredTuple(
	ctx context.Context, state *tablestate.State, rows rowSet, classifier rowClassifier,
) ([]batch.Value, error) {
	index := slices.IndexFunc(g.checks, func(c *coverageCheck) bool { return c.classifier.equals(classifier) })
	if index < 0 {
		index, g.checks = len(g.checks), append(g.checks, &coverageCheck{classifier: classifier, input: g.input, coveredTasks: map[string]bool{}})
	}
	return g.checks[index].findUncoveredTuple(ctx, state, rows)
}

func formatKeyNames(keys []partition.Field) string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = key.Name
	}
	return strings.Join(names, ", ")
}

// maxCoveredTuples bounds the memory of a coverageCheck.
const maxCoveredTuples = 1_000_000

// coverageCheck verifies that an overwrite's input covers the rows that it removes: that
// each of them has the same tuple as some row of the input. It is reused across attempts.
type coverageCheck struct {
	classifier rowClassifier
	input      []*datafile.File

	mu sync.Mutex
	// inputTuples is keyed by partition.Key. It is nil until a file has rows to remove.
	inputTuples map[string]bool
	// coveredTasks has the selection keys of the tasks that earlier attempts have read.
	coveredTasks map[string]bool
}

// uncoveredError has the tuple of a live row that would be removed, and that the input lacks.
type uncoveredError struct{ tuple []batch.Value }

func (*uncoveredError) Error() string { return "the input does not cover a row to remove" }

// findUncoveredTuple returns the tuple of a live row in rows that the input does not cover, or nil.
func (c *coverageCheck) findUncoveredTuple(ctx context.Context, state *tablestate.State, rows rowSet) ([]batch.Value, error) {
	undecided, err := c.checkMetadata(ctx, state, rows)
	if err == nil {
		err = parallel.ForEachWithProgress(ctx, undecided, "files", func(ctx context.Context, task datafile.Task) error {
			return c.checkRows(ctx, state, rows, task)
		})
	}
	if uncovered, ok := errors.AsType[*uncoveredError](err); ok {
		return uncovered.tuple, nil
	}
	return nil, err
}

// checkMetadata returns the tasks that partition values and bounds do not decide.
func (c *coverageCheck) checkMetadata(ctx context.Context, state *tablestate.State, rows rowSet) (undecided []datafile.Task, err error) {
	err = state.ForEachTask(ctx, rows.buildPartitionFilters(), func(task datafile.Task) error {
		spec, err := state.Manifests.GetSpec(task.File.SpecID)
		if err != nil {
			return err
		}
		match := rows.matchByMetadata(spec, task.File)
		if match == datafile.MatchNone || task.File.RowCount == 0 {
			return nil
		}
		if err := c.loadInputTuples(ctx, state, rows); err != nil {
			return err
		}
		switch tuple, isDecided := c.classifier.decideTuple(spec, task.File); {
		case isDecided && c.inputTuples[partition.EncodeKey(tuple)]:
		case isDecided && match == datafile.MatchAll && len(task.Deletes) == 0:
			return &uncoveredError{tuple}
		default:
			undecided = append(undecided, task)
		}
		return nil
	})
	return undecided, err
}

func (c *coverageCheck) checkRows(ctx context.Context, state *tablestate.State, rows rowSet, task datafile.Task) error {
	taskKey := state.Scanner.GetContentKey(scan.Selection{Task: task, Schema: state.Metadata.CurrentSchema()})
	c.mu.Lock()
	isCovered := c.coveredTasks[taskKey]
	c.mu.Unlock()
	if isCovered {
		return nil
	}
	err := c.classifier.scanTuples(ctx, state, task, rows, func(key string, tuple []batch.Value) error {
		if !c.inputTuples[key] {
			return &uncoveredError{tuple}
		}
		return nil
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.coveredTasks[taskKey] = err == nil
	return err
}

func (c *coverageCheck) loadInputTuples(ctx context.Context, state *tablestate.State, rows rowSet) error {
	if c.inputTuples != nil {
		return nil
	}
	tuples := map[string]bool{}
	addTuple := func(key string, _ []batch.Value) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if tuples[key] = true; len(tuples) > maxCoveredTuples {
			return errkind.TooLarge.Errorf("the input has more than %d combinations of key values", maxCoveredTuples)
		}
		return nil
	}
	err := parallel.ForEach(ctx, len(c.input), func(ctx context.Context, i int) error {
		spec, err := state.Manifests.GetSpec(c.input[i].SpecID)
		if err != nil {
			return err
		}
		if tuple, isDecided := c.classifier.decideTuple(spec, c.input[i]); isDecided {
			return addTuple(partition.EncodeKey(tuple), tuple)
		}
		return c.classifier.scanTuples(ctx, state, datafile.Task{File: c.input[i]}, rows, addTuple)
	})
	if err == nil {
		c.inputTuples = tuples
	}
	return err
}
