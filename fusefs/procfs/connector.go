package procfs

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Values of linux/connector.h and linux/cn_proc.h.
const (
	procConnectorID = 1 // CN_IDX_PROC and CN_VAL_PROC
	listenOperation = 1 // PROC_CN_MCAST_LISTEN
	exitEventType   = 0x80000000
)

// connectorHeader is struct nlmsghdr followed by struct cn_msg.
type connectorHeader struct {
	Netlink                     unix.NlMsghdr
	Index, Value, Sequence, Ack uint32
	Length, Flags               uint16
}

// exitEvent is the start of struct proc_event, as an exit fills it.
type exitEvent struct {
	Header        connectorHeader
	Type, CPU     uint32
	TimestampNs   uint64
	Thread, PID   Thread
	Status, Extra uint32
}

// eventTimeout allows for the kernel sending an exit event after it has notified the pidfd.
const eventTimeout = 200 * time.Millisecond

// procConnector receives exit statuses from the kernel's proc connector, before Linux 6.15.
type procConnector struct {
	mu          sync.Mutex
	subscribers map[Thread]chan syscall.WaitStatus
}

// openConnector needs CAP_NET_ADMIN before Linux 6.6. Events arrive only in the initial namespaces.
func openConnector() (*procConnector, error) {
	descriptor, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_CONNECTOR)
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(descriptor), "proc connector")
	request := struct {
		Header    connectorHeader
		Operation uint32
	}{connectorHeader{Index: procConnectorID, Value: procConnectorID, Length: 4}, listenOperation}
	request.Header.Netlink = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.NLMSG_DONE}
	if err = unix.Bind(descriptor, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: procConnectorID}); err == nil {
		err = binary.Write(socket, binary.NativeEndian, request)
	}
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	c := &procConnector{subscribers: map[Thread]chan syscall.WaitStatus{}}
	go c.receiveEvents(socket)
	return c, nil
}

func (c *procConnector) receiveEvents(socket *os.File) {
	buffer := make([]byte, 1024)
	for {
		// ENOBUFS reports dropped events, whose statuses are then unknown.
		size, err := socket.Read(buffer)
		if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return
		}
		var event exitEvent
		_, err = binary.Decode(buffer[:size], binary.NativeEndian, &event)
		if err != nil || event.Type != exitEventType || event.Thread != event.PID {
			continue
		}
		if subscriber := c.unsubscribe(event.PID); subscriber != nil {
			subscriber <- syscall.WaitStatus(event.Status)
		}
	}
}

func (c *procConnector) subscribe(pid Thread) statusReader {
	statuses := make(chan syscall.WaitStatus, 1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.subscribers[pid] = statuses
	readOnce := sync.OnceValues(func() (syscall.WaitStatus, error) {
		select {
		case status := <-statuses:
			return status, nil
		case <-time.After(eventTimeout):
			c.unsubscribe(pid)
			return 0, errors.New("the proc connector sent no exit event")
		}
	})
	return func(*os.File) (syscall.WaitStatus, error) { return readOnce() }
}

func (c *procConnector) unsubscribe(pid Thread) chan syscall.WaitStatus {
	c.mu.Lock()
	defer c.mu.Unlock()
	subscriber := c.subscribers[pid]
	delete(c.subscribers, pid)
	return subscriber
}
