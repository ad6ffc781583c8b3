package reliability

import (
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
)

// walkerEnvName is the environment variable that makes the test binary serve Walker.
const walkerEnvName = "ICEFS_TEST_WALKER"

// Walker makes the system calls of a walk, by RPC over its standard input and output. It is a
// child process, since a process sees its own commits and its descendants' immediately.
type Walker struct{}

// Listing is a directory's entries, without .ctl.
type Listing struct{ Directories, Files []string }

func (Walker) ReadDirectory(path string, listing *Listing) error {
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if entry.IsDir() {
			listing.Directories = append(listing.Directories, entry.Name())
		} else if entry.Name() != ".ctl" {
			listing.Files = append(listing.Files, entry.Name())
		}
	}
	return err
}

func (Walker) ReadFile(path string, data *[]byte) (err error) {
	*data, err = readFileCheckingSize(path)
	return err
}

type pipeConnection struct {
	io.Reader
	io.WriteCloser
}

func serveWalker() {
	if err := rpc.Register(Walker{}); err != nil {
		panic(err)
	}
	rpc.ServeConn(pipeConnection{os.Stdin, os.Stdout})
}

func (m *model) startWalker() (client *rpc.Client, stop func()) {
	command := exec.Command("/proc/self/exe")
	command.Env, command.Stderr = append(os.Environ(), walkerEnvName+"=1"), os.Stderr
	input, inputErr := command.StdinPipe()
	output, outputErr := command.StdoutPipe()
	m.activeMount.requireNoError(errors.Join(inputErr, outputErr, command.Start()))
	client = rpc.NewClient(pipeConnection{output, input})
	return client, func() {
		if err := errors.Join(client.Close(), command.Wait()); err != nil {
			m.t.Errorf("the walker failed: %v", err)
		}
	}
}

// pausePoint is a kind of position in a walk at which concurrent commits are made.
type pausePoint string

const (
	afterRootListing   pausePoint = "after the root listing"
	betweenDirectories pausePoint = "between directories"
	beforeReading      pausePoint = "between listing and reading"
)

// runWalk lists all directories below root, in random order, and then reads all files. It calls pause before each step but the first.
func (m *model) runWalk(walker *rpc.Client, root string, pause func(pausePoint)) (files []parquetFile) {
	pending := [][]string{nil}
	for listedCount := 0; len(pending) > 0; listedCount++ {
		if listedCount > 1 {
			pause(betweenDirectories)
		}
		index := m.random.IntN(len(pending))
		dirs := pending[index]
		pending = slices.Delete(pending, index, index+1)
		var listing Listing
		directory := filepath.Join(root, filepath.Join(dirs...))
		m.activeMount.requireNoError(walker.Call("Walker.ReadDirectory", directory, &listing))
		for _, name := range listing.Directories {
			pending = append(pending, append(slices.Clip(dirs), name))
		}
		for _, name := range listing.Files {
			files = append(files, parquetFile{path: filepath.Join(directory, name), dirs: dirs})
		}
		if listedCount == 0 {
			pause(afterRootListing)
		}
	}
	for i, listed := range files {
		pause(beforeReading)
		var data []byte
		m.activeMount.requireNoError(walker.Call("Walker.ReadFile", listed.path, &data))
		file, err := decodeParquet(data)
		if err != nil {
			m.t.Fatalf("%s: %v", listed.path, err)
		}
		files[i].columns, files[i].records = file.columns, file.records
	}
	return files
}

// walkDuringCommits applies 1 to 3 operations during one walk, the first of them at firstPause.
// The walk must give the rows and columns that the table had at its start.
func (m *model) walkDuringCommits(firstPause pausePoint) {
	m.partitionTable()
	for m.countPartitions() < 2 {
		m.insertRows(m.newRows())
	}
	mnt, dir, expected := pickRandom(m.random, []testMount{m.activeMount, m.otherMount}), m.table, m.cloneState()
	switch choice := m.random.IntN(8); {
	case choice < 2:
		dir += pickRandom(m.random, []string{"@hive", "@stored", fmt.Sprintf("@spec%d", pickRandom(m.random, m.metadata.Specs).ID)})
	case choice == 2:
		keys, sampleRow := m.pickPartition()
		dir, expected = path.Join(dir, m.formatPartitionPath(keys, sampleRow)), m.selectRows(keys, sampleRow)
	}
	walker, stop := m.startWalker()
	defer stop()
	m.logOperation("walk %s", mnt.JoinPath(dir))
	remainingCount, appliedCount := 1+m.random.IntN(3), 0
	files := m.runWalk(walker, mnt.JoinPath(dir), func(point pausePoint) {
		// A tree with few directories has no point between them.
		isFirst := appliedCount == 0 && (point == firstPause || point == beforeReading)
		for ; remainingCount > 0 && (isFirst || appliedCount > 0 && m.random.IntN(2) == 0); isFirst = false {
			m.logOperation("the walk pauses %s:", point)
			m.applyConcurrentOperation()
			remainingCount, appliedCount = remainingCount-1, appliedCount+1
			// Another process's lookups and listings replace those that the kernel has cached.
			if m.random.IntN(2) == 0 {
				m.checkTree(mnt, "", m.tableState)
			}
		}
	})
	m.logOperation("the walk ends")
	m.compareFiles(files, dir, expected)
	if m.firstMount.Mount != m.secondMount.Mount { // With --refresh 0s, the same process's next walk has the new rows.
		m.compareFiles(m.runWalk(walker, mnt.JoinPath(m.table), func(pausePoint) {}), m.table, m.tableState)
	}
}

func (m *model) countPartitions() int {
	paths := map[string]bool{}
	for _, r := range m.rows {
		paths[m.formatPartitionPath(m.spec, r)] = true
	}
	return len(paths)
}

// applyConcurrentOperation has no expiry, which may delete a walk's files, and no remount.
func (m *model) applyConcurrentOperation() {
	m.pickMounts()
	pickRandom(m.random, []func(){
		m.evolveSpec, m.evolveSpec, m.evolveSpec, m.moveRows, m.moveRows, m.moveRows,
		m.compactTable, m.compactTable, m.evolveSchema, m.evolveSchema,
		m.insertRandomRows, m.overwritePartitions, m.overwriteAll, m.deletePartition, m.removeFile, m.rollBackToSnapshot, m.truncateTable,
		m.applyEngineOperation, m.applyEngineOperation, m.applyEngineOperation,
	})()
	m.recordCurrentSnapshot()
}

func (m *model) applyEngineOperation() { pickRandom(m.random, m.listEngineOperations())() }

// moveRows overwrites the table with rows of the same ids and new values, which are mostly in other partitions.
func (m *model) moveRows() {
	rows := m.newRows()
	for _, old := range m.rows {
		moved := m.newRows()[0]
		moved[idFieldID] = old[idFieldID]
		rows = append(rows, moved)
	}
	source := m.newSourceFile(partitionDirectory{}, m.columns, rows)
	m.activeMount.requireNoError(m.commitThroughScratch(".overwrite-all", source))
	m.rows = nil
	m.addLoad(source, "overwrite", rows)
}
