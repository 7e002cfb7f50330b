package testenv

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// Proxy forwards loopback TCP connections to a test's server, and can stop doing
// so without closing them, as a firewall does that has dropped their state.
type Proxy struct {
	// Addr is the host and port to connect to.
	Addr string

	mu        sync.Mutex
	links     []*link
	silentNew bool
}

type link struct {
	client, server net.Conn
	silent         atomic.Bool
}

// NewProxy starts a proxy to target, a loopback host and port. It ends with the test.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{Addr: listener.Addr().String()}
	var accepting, copying sync.WaitGroup
	accepting.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			l := &link{client: client, server: server}
			p.mu.Lock()
			l.silent.Store(p.silentNew)
			p.links = append(p.links, l)
			p.mu.Unlock()
			copying.Go(func() { l.forward(client, server) })
			copying.Go(func() { l.forward(server, client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
		p.CloseOpen()
		copying.Wait()
	})
	return p
}

// SilenceOpen makes the connections that are open now swallow everything, their closing too. New ones work.
func (p *Proxy) SilenceOpen() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		l.silent.Store(true)
	}
}

// SilenceNew says whether later connections are silent from their start.
func (p *Proxy) SilenceNew(silent bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.silentNew = silent
}

// CloseOpen closes both ends of the connections that are open now.
func (p *Proxy) CloseOpen() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		l.close()
	}
	p.links = nil
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}

func (l *link) forward(from, to net.Conn) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if !l.silent.Load() {
			_, _ = to.Write(buffer[:n]) // The other direction's Read notices a broken connection.
			if err != nil {
				l.close()
			}
		}
		if err != nil {
			return
		}
	}
}
