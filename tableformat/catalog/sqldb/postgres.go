package sqldb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
)

func init() { catalog.Register(openPostgres, "postgres", "postgresql") }

func openPostgres(ctx context.Context, config catalog.Config) (catalog.Catalog, error) {
	settings, err := pgx.ParseConfig(config.URI)
	// The driver's message quotes the URI, and an unescaped password would be taken for a host or a database.
	if err != nil || strings.Contains(settings.Host+settings.Database, "@") {
		return nil, errkind.Invalid.Errorf("cannot use the PostgreSQL URI: its form is postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=…, " +
			"with special characters percent-encoded and any files that it names readable")
	}
	settings.User = cmp.Or(config.Properties["jdbc.user"], settings.User)
	settings.Password = cmp.Or(config.Properties["jdbc.password"], settings.Password)
	// Named prepared statements do not survive a pooler such as PgBouncer.
	settings.DefaultQueryExecMode = pgx.QueryExecModeExec
	db := stdlib.OpenDB(*settings)
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(4)
	return openCatalog(ctx, config, fmt.Sprintf("PostgreSQL at %s:%d", settings.Host, settings.Port), db, classifyPostgresError)
}

func classifyPostgresError(err error) error {
	var pgErr *pgconn.PgError
	if !errors.As(err, &pgErr) {
		return retry.MarkTransient(errors.New(strings.Join(strings.Fields(err.Error()), " ")))
	}
	switch class := pgErr.Code[:min(2, len(pgErr.Code))]; {
	case class == "28", pgErr.Code == "42501":
		return errkind.AccessDenied.Errorf("%w", pgErr)
	// Connection exception, transaction rollback, insufficient resources, operator intervention.
	case class == "08", class == "40", class == "53", class == "57":
		return retry.MarkTransient(pgErr)
	}
	return pgErr
}

// isPostgresRollback reports whether err is serialization_failure or deadlock_detected, which change nothing.
func isPostgresRollback(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (failure.Code == "40001" || failure.Code == "40P01")
}
