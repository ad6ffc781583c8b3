package reliability

import (
	"encoding/csv"
	"fmt"
	"maps"
	"os"
	"strings"

	"icefs/test/must"
)

// upsertWorkload repeats a cycle of upserts into main and into a branch that it then publishes, while the daemon is killed.
type upsertWorkload struct {
	testMount
	table string
	// completedSteps counts the steps that are known to be committed.
	completedSteps int
	state          branchRows
	// isInterrupted is set if the step after completedSteps may be committed.
	isInterrupted bool
}

// branchRows maps each id to its note. The map of a missing branch is nil.
type branchRows struct{ main, branch map[string]string }

func (r branchRows) equals(other branchRows) bool {
	return maps.Equal(r.main, other.main) && maps.Equal(r.branch, other.branch) && (r.branch == nil) == (other.branch == nil)
}

func newUpsertWorkload(m testMount, name string, formatVersion int) *upsertWorkload {
	m.mustRunCtl("db", fmt.Sprintf("create table %s (id bigint primary key, part int, note string) partitioned by (part) "+
		"tblproperties ('format-version'='%d')", name, formatVersion))
	return &upsertWorkload{testMount: m, table: "db/" + name}
}

// planStep returns the next step, and the rows after it.
func (w *upsertWorkload) planStep() (run func() error, next branchRows) {
	step, next := w.completedSteps, w.state
	newStatement := func(statement string) func() error { return func() error { return w.RunCtl(w.table, statement) } }
	// Each upsert updates most rows, moves them to another partition, and inserts a few.
	newUpsert := func(dir string, rows *map[string]string) func() error {
		text, oldRows := "id,part,note\n", *rows
		*rows = map[string]string{}
		maps.Copy(*rows, oldRows)
		for id := step % 3; id < rowsPerLoad+step; id += 1 + id%3 {
			text += fmt.Sprintf("%d,%d,step%d\n", id, (id+step)%4, step)
			(*rows)[fmt.Sprint(id)] = fmt.Sprint("step", step)
		}
		return func() error { return w.writeFile(dir+"/.upsert/next.csv", text) }
	}
	switch step % 7 {
	case 0:
		run = newUpsert(w.table, &next.main)
	case 1:
		run, next.branch = newStatement("create branch "+branchName), next.main
	case 2, 3:
		run = newUpsert(w.table+"@"+branchName, &next.branch)
	case 4:
		run, next.main = newStatement("fast-forward "+branchName), next.branch
	case 5:
		run, next.branch = newStatement("drop branch "+branchName), nil
	default:
		run = newStatement("set write.merge.mode=" + []string{"merge-on-read", "copy-on-write"}[step/7%2])
	}
	return run, next
}

func (w *upsertWorkload) runStep() error {
	run, next := w.planStep()
	err := run()
	if w.isInterrupted = err != nil; err == nil {
		w.completedSteps, w.state = w.completedSteps+1, next
	}
	return err
}

// checkRecovery expects the rows of all acknowledged steps, and all or none of an interrupted one.
func (w *upsertWorkload) checkRecovery() {
	actual := branchRows{main: w.readNotes(w.table)}
	if w.readMetadata(w.table).Refs[branchName].SnapshotID != 0 {
		actual.branch = w.readNotes(w.table + "@" + branchName)
	}
	if _, next := w.planStep(); w.isInterrupted && actual.equals(next) {
		w.completedSteps, w.state = w.completedSteps+1, next
	}
	if w.isInterrupted = false; !actual.equals(w.state) {
		w.t.Fatalf("after %d steps, %s has\n%v\nexpected\n%v", w.completedSteps, w.table, actual, w.state)
	}
}

func (w *upsertWorkload) readNotes(dir string) map[string]string {
	text, err := os.ReadFile(w.JoinPath(dir, ".rows.csv"))
	w.requireNoError(err)
	notes := map[string]string{}
	for _, fields := range must.Get(csv.NewReader(strings.NewReader(string(text))).ReadAll())[1:] {
		if _, isRepeated := notes[fields[0]]; isRepeated {
			w.t.Fatalf("%s has two rows with id %s", dir, fields[0])
		}
		notes[fields[0]] = fields[2]
	}
	return notes
}
