// Package loader is the daemon's side of `icefs load`, and defines what the two sides exchange.
//
// The client opens one file in the mount, writes a stream of [Message] values to it, and reads a stream of [Reply]
// values from it. Both are encoded by gob, which keeps any bytes in a string:
//
//	client                                  daemon
//	Request                             →
//	                                    ←   StatusAccepted
//	for each file: Source, then its data →  spools each file, and converts it while the next one arrives
//	CommandCommit                       →
//	                                    ←   StatusRejects, repeated, then StatusSaveRejects, if rows are invalid
//	CommandContinue                     →
//	                                    ←   StatusSucceeded
//
// The daemon may reply with StatusFailed at any point, and does so after CommandCancel unless the catalog has the commit.
// A load lasts only as long as its file is open, so a client that is killed leaves nothing behind.
package loader

import (
	"time"

	"github.com/apache/iceberg-go"

	"icefs/fusefs/ingest"
)

// Request describes one commit.
type Request struct {
	// NewTable, if set, names a table to create in the directory of the open file.
	NewTable string
	// Partition has the key=value directories below the table or the open file's directory. They need not exist.
	Partition []string
	Mode      ingest.WriteMode
	// KeyColumns, Where and MergesSchema are as in ingest.CommitOptions.
	KeyColumns   []string
	Where        string
	MergesSchema bool
	// IsForced also inserts the files that the load history records.
	IsForced bool
	// Settings override the table's properties for reading the sources.
	Settings iceberg.Properties
	IsDryRun bool
	// MaxErrors is the number of invalid rows that do not fail the load.
	MaxErrors int64
	// CreatesTable applies if there is no table. PartitionBy then has its partition fields, or is empty.
	CreatesTable bool
	PartitionBy  string
}

// Source describes an input file.
type Source struct {
	// Path names the file in messages, and Name in the load history.
	Path, Name string
	// Format is an argument of input.ParseFormat. If it is empty, Name gives the format.
	Format string
	// Partition has the key=value directories that the file is in, below those of the Request.
	Partition []string
	ModTime   time.Time
}

// Command says what a Message is.
type Command int

const (
	// CommandStart has the Request, and is the first message.
	CommandStart Command = iota + 1
	// CommandSource ends the previous file, and starts that of Source.
	CommandSource
	// CommandData is followed by DataSize bytes of the current file, which are not encoded.
	CommandData
	// CommandCommit ends the last file.
	CommandCommit
	// CommandContinue confirms that the invalid rows are on disk, and CommandAbort says that they are not.
	CommandContinue
	CommandAbort
	CommandCancel
)

// Message goes from the client to the daemon.
type Message struct {
	Command  Command
	Request  *Request
	Source   *Source
	DataSize int64
}

// Status says what a Reply is.
type Status int

const (
	StatusAccepted Status = iota + 1
	// StatusRejects has the next part of the invalid rows, as the records of a CSV file with ingest.RejectsHeader.
	StatusRejects
	// StatusSaveRejects ends the invalid rows. They replace those of an earlier attempt to commit.
	StatusSaveRejects
	StatusSucceeded
	StatusFailed
)

// Reply goes from the daemon to the client.
type Reply struct {
	Status  Status
	Rejects []byte
	// Output is for standard output, also with StatusFailed.
	Output string
	Error  string
	// IsCancelled is set if the failure is the result of CommandCancel or CommandAbort.
	IsCancelled bool
	// MayHaveCommitted is set if the failure leaves the commit state unknown.
	MayHaveCommitted bool
}
