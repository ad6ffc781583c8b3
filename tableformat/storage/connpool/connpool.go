// Package connpool keeps the idle connections to a group of equivalent servers, such as HDFS
// NameNodes or Hive Metastores, and records which server a new connection tries first.
package connpool

import (
	"slices"
	"sync"
	"time"
)

// Pool is safe for concurrent use. The caller dials new connections.
type Pool[Conn interface{ Close() }] struct {
	MaxIdleCount int
	IdleTimeout  time.Duration // 0 for none

	mu          sync.Mutex
	idle        []*idleConn[Conn]
	serverIndex int
	isClosed    bool
}

type idleConn[Conn any] struct {
	conn      Conn
	stopTimer func() bool
}

// Take returns the most recently used connection, or the zero Conn. A new connection should
// try the servers from serverIndex on, modulo their count.
func (p *Pool[Conn]) Take() (conn Conn, serverIndex int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) > 0 {
		conn = p.removeLocked(len(p.idle) - 1)
	}
	return conn, p.serverIndex
}

// Put keeps conn for reuse, or closes it if the pool is full or closed.
func (p *Pool[Conn]) Put(conn Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isClosed || len(p.idle) == p.MaxIdleCount {
		conn.Close()
		return
	}
	entry := &idleConn[Conn]{conn: conn}
	p.idle = append(p.idle, entry)
	if p.IdleTimeout > 0 {
		entry.stopTimer = time.AfterFunc(p.IdleTimeout, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			if i := slices.Index(p.idle, entry); i >= 0 {
				p.removeLocked(i).Close()
			}
		}).Stop
	}
}

func (p *Pool[Conn]) removeLocked(index int) Conn {
	entry := p.idle[index]
	p.idle = slices.Delete(p.idle, index, index+1)
	if entry.stopTimer != nil {
		entry.stopTimer()
	}
	return entry.conn
}

// FailOver follows a connection failure. It closes the idle connections, whose server may be
// unresponsive, and makes new connections start with the server after failedIndex.
func (p *Pool[Conn]) FailOver(failedIndex int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		p.removeLocked(0).Close()
	}
	p.serverIndex = failedIndex + 1
}

// Close closes the idle connections, and makes Put close the others.
func (p *Pool[Conn]) Close() {
	p.mu.Lock()
	p.isClosed = true
	p.mu.Unlock()
	p.FailOver(0)
}
