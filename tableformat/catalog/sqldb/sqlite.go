package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"path/filepath"
	"strings"

	"modernc.org/sqlite"
	sqlitelib "modernc.org/sqlite/lib"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
)

func init() { catalog.Register(openSQLite, "sqlite") }

func openSQLite(ctx context.Context, config catalog.Config) (catalog.Catalog, error) {
	_, name, _ := strings.Cut(config.URI, ":")
	if name = strings.TrimPrefix(name, "//"); name == "" || name == ":memory:" {
		return nil, errkind.Invalid.Errorf("a SQLite catalog is a file, as in sqlite:/data/catalog.db")
	}
	name, err := filepath.Abs(name)
	if err != nil {
		return nil, err
	}
	// EXTRA also syncs the directory after the journal's deletion, which is what commits a transaction.
	options := url.Values{"_pragma": {"busy_timeout(5000)", "synchronous(EXTRA)"}}
	if config.ReadOnly {
		options.Set("mode", "ro")
	}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: name, RawQuery: options.Encode()}).String())
	if err != nil {
		return nil, err
	}
	// With one connection, this process's statements queue in database/sql and not in SQLite's busy handler.
	db.SetMaxOpenConns(1)
	return openCatalog(ctx, config, "SQLite database "+name, db, classifySQLiteError)
}

func classifySQLiteError(err error) error {
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		switch failure.Code() & 0xff {
		case sqlitelib.SQLITE_BUSY, sqlitelib.SQLITE_LOCKED, sqlitelib.SQLITE_IOERR:
			return retry.MarkTransient(err)
		case sqlitelib.SQLITE_READONLY, sqlitelib.SQLITE_PERM:
			return errkind.AccessDenied.Errorf("%w", err)
		}
	}
	return err
}

// isSQLiteLockError reports whether a statement failed to get a lock, and so changed nothing.
func isSQLiteLockError(err error) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && (failure.Code()&0xff == sqlitelib.SQLITE_BUSY || failure.Code()&0xff == sqlitelib.SQLITE_LOCKED)
}
