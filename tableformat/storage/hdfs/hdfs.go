// Package hdfs serves hdfs:// locations. Import it for its side effect.
//
// It is configured as Hadoop's own client is: HADOOP_CONF_DIR, HADOOP_USER_NAME
// and, where the configuration asks for it, a Kerberos login.
package hdfs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/colinmarc/hdfs/v2"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/kerberos"
	"icefs/tableformat/storage"
	"icefs/tableformat/storage/connpool"
)

func init() { storage.Register(openCluster, "hdfs") }

type cluster struct {
	clusterConfig
	login        *kerberos.Login
	pool         *connpool.Pool[*session]
	hasSucceeded atomic.Bool
}

func openCluster(_ context.Context, authority string, props map[string]string) (storage.RemoteClient, error) {
	s, err := loadClusterConfig(authority, props)
	if err != nil {
		return nil, err
	}
	pool := &connpool.Pool[*session]{MaxIdleCount: maxIdleSessions, IdleTimeout: idleTimeout}
	return &cluster{clusterConfig: s, pool: pool, login: kerberos.NewLogin(props)}, nil
}

func (c *cluster) Endpoint() string { return strings.Join(c.options.Addresses, ",") }

// withClientForPath is withClient for a path that may not exist. It converts the permission error that HDFS gives a
// non-superuser for a path through a regular file to fs.ErrNotExist.
func (c *cluster) withClientForPath(ctx context.Context, name string, call func(*hdfs.Client) error) error {
	return c.withClient(ctx, func(client *hdfs.Client) error {
		err := call(client)
		for dir, cause := path.Dir(name), err; cause != nil && errors.Is(classifyError(cause), errkind.AccessDenied) && len(dir) > 1; dir = path.Dir(dir) {
			var info fs.FileInfo
			if info, cause = client.Stat(dir); cause == nil && !info.IsDir() {
				return fs.ErrNotExist
			}
		}
		return err
	})
}

var copyBuffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

func copyBytes(w io.Writer, r io.Reader) (int64, error) {
	buffer := copyBuffers.Get().(*[128 << 10]byte)
	defer copyBuffers.Put(buffer)
	return io.CopyBuffer(w, r, buffer[:])
}

func (c *cluster) Read(ctx context.Context, w io.Writer, name string, offset, length int64) error {
	return c.withClientForPath(ctx, name, func(client *hdfs.Client) error {
		reader, err := client.Open(path.Clean(name))
		if err != nil {
			return err
		}
		defer reader.Close()
		info := reader.Stat()
		if info.IsDir() {
			return fs.ErrInvalid
		}
		if length < 0 {
			length = info.Size()
		}
		if offset+length > info.Size() {
			return errShortFile
		}
		if length == 0 {
			return nil
		}
		// An empty read locates the blocks.
		if _, err := reader.Read(nil); err != nil {
			return err
		}
		limitReadRange(reader, uint64(offset+length))
		if _, err := reader.Seek(offset, io.SeekStart); err != nil {
			return err
		}
		n, err := copyBytes(w, io.LimitReader(reader, length))
		if err == nil && n < length {
			return io.ErrUnexpectedEOF
		}
		return err
	})
}

func (c *cluster) Put(ctx context.Context, name string, content *io.SectionReader) error {
	return c.withClient(ctx, func(client *hdfs.Client) error { return c.writeFile(ctx, client, path.Clean(name), content) })
}

func (c *cluster) writeFile(ctx context.Context, client *hdfs.Client, name string, content io.Reader) error {
	defaults, err := client.ServerDefaults()
	if err != nil {
		return err
	}
	create := func() (*hdfs.FileWriter, error) {
		return client.CreateFile(name, cmp.Or(c.replication, defaults.Replication), defaults.BlockSize, 0o666&^c.umask)
	}
	writer, err := create()
	// Another writer's cleanup may remove the empty directory between MkdirAll and CreateFile.
	for attempt := 0; attempt < 8 && errors.Is(err, fs.ErrNotExist); attempt++ {
		if err = client.MkdirAll(path.Dir(name), 0o777&^c.umask); err == nil {
			writer, err = create()
		}
	}
	if err != nil {
		return err
	}
	if _, err := copyBytes(writer, content); err != nil {
		return err
	}
	// Closing alone leaves the last block in the DataNodes' memory.
	if err := writer.Sync(); err != nil {
		return err
	}
	// The NameNode completes a file only after a DataNode has reported its last block.
	for delay := time.Millisecond; ; delay = min(2*delay, time.Second) {
		if err := writer.Close(); !hdfs.IsErrReplicating(err) {
			return err
		}
		if err := retry.SleepWithJitter(ctx, delay); err != nil {
			return err
		}
	}
}

// writeAndRename writes data to a temporary file in the directory of name, and calls rename to move it to name.
func (c *cluster) writeAndRename(ctx context.Context, name string, data []byte, rename func(client *hdfs.Client, from, to string) error) error {
	name = path.Clean(name)
	temporary := storage.NewTempLocation(name)
	return c.withClient(ctx, func(client *hdfs.Client) error {
		err := c.writeFile(ctx, client, temporary, bytes.NewReader(data))
		if err == nil {
			err = rename(client, temporary, name)
		}
		if err != nil {
			// If the removal fails, the file is an orphan.
			_ = client.Remove(temporary)
		}
		return err
	})
}

func (c *cluster) Publish(ctx context.Context, name string, data []byte) error {
	isSent := false
	err := c.writeAndRename(ctx, name, data, func(client *hdfs.Client, from, to string) error {
		isSent = true
		return renameExclusive(getNameNode(client), from, to)
	})
	if isSent && retry.IsTransient(err) {
		return errkind.CommitStateUnknown.Errorf("%w", err)
	}
	return err
}

func (c *cluster) Replace(ctx context.Context, name string, data []byte) error {
	return c.writeAndRename(ctx, name, data, (*hdfs.Client).Rename)
}

func (c *cluster) Stat(ctx context.Context, name string) (info storage.FileInfo, err error) {
	err = c.withClientForPath(ctx, name, func(client *hdfs.Client) error {
		status, err := client.Stat(path.Clean(name))
		if err == nil {
			info = storage.NewFileInfo(status)
		}
		return err
	})
	return info, err
}

func (c *cluster) List(ctx context.Context, dir string) (entries []storage.FileInfo, err error) {
	err = c.withClientForPath(ctx, dir, func(client *hdfs.Client) error {
		reader, err := client.Open(path.Clean(dir))
		if err != nil {
			return err
		}
		defer reader.Close()
		if !reader.Stat().IsDir() {
			return fs.ErrNotExist
		}
		const pageSize = 1000
		for {
			statuses, err := reader.Readdir(pageSize)
			if err != nil && err != io.EOF {
				return err
			}
			for _, status := range statuses {
				entries = append(entries, storage.NewFileInfo(status))
			}
			if len(statuses) < pageSize {
				return nil
			}
			retry.ResetIdleTimeout(ctx)
		}
	})
	return entries, err
}

func (c *cluster) MkdirAll(ctx context.Context, dir string) error {
	return c.withClient(ctx, func(client *hdfs.Client) error { return client.MkdirAll(dir, 0o777&^c.umask) })
}

func (c *cluster) Remove(ctx context.Context, name string) error {
	err := c.withClientForPath(ctx, name, func(client *hdfs.Client) error { return client.Remove(path.Clean(name)) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
