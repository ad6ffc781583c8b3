package hive

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/jcmturner/gokrb5/v8/gssapi"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/spnego"
	"github.com/jcmturner/gokrb5/v8/types"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/kerberos"
)

// principalProperty names the metastore, as in hive/_HOST@EXAMPLE.COM, and turns Kerberos on.
const principalProperty = "hive.metastore.kerberos.principal"

// The status bytes of Thrift's SASL messages.
const (
	saslStart    = 1
	saslOK       = 2
	saslComplete = 5

	maxSASLMessageBytes = 1 << 20
	// noSecurityLayer is the bit for a connection that is authenticated but not wrapped (RFC 4752).
	noSecurityLayer = 1
)

type saslAuthenticator struct {
	login     *kerberos.Login
	principal string
}

// authenticate runs SASL's GSSAPI handshake on a new connection.
func (s *saslAuthenticator) authenticate(socket net.Conn, address string) error {
	token, key, err := s.createToken(address)
	if err != nil {
		return err
	}
	if err := sendSASL(socket, saslStart, []byte("GSSAPI")); err != nil {
		return err
	}
	challenge, err := exchangeSASL(socket, saslOK, token)
	if err != nil {
		return err
	}
	var serverToken gssapi.WrapToken
	if err := serverToken.Unmarshal(challenge, true); err != nil {
		return kerberos.ClassifyError(err)
	}
	// Only the real metastore can sign with the ticket's key.
	if _, err := serverToken.Verify(key, keyusage.GSSAPI_ACCEPTOR_SEAL); err != nil {
		return errkind.AccessDenied.Errorf("the server did not prove that it is %s", s.principal)
	}
	if len(serverToken.Payload) == 0 || serverToken.Payload[0]&noSecurityLayer == 0 {
		return errkind.Unsupported.Errorf("the metastore requires a signed or encrypted connection (hadoop.rpc.protection), which icefs does not support")
	}
	clientToken, err := gssapi.NewInitiatorWrapToken([]byte{noSecurityLayer, 0, 0, 0}, key)
	if err != nil {
		return err
	}
	response, err := clientToken.Marshal()
	if err == nil {
		_, err = exchangeSASL(socket, saslComplete, response)
	}
	return err
}

func (s *saslAuthenticator) createToken(address string) (token []byte, key types.EncryptionKey, err error) {
	user, err := s.login.GetClient()
	if err != nil {
		return nil, key, err
	}
	host, _, _ := net.SplitHostPort(address)
	service, _, _ := strings.Cut(strings.ReplaceAll(s.principal, "_HOST", strings.ToLower(host)), "@")
	ticket, key, err := user.GetServiceTicket(service)
	if err != nil {
		return nil, key, kerberos.ClassifyError(fmt.Errorf("no Kerberos ticket for %s: %w", service, err))
	}
	request, err := spnego.NewKRB5TokenAPREQ(user, ticket, key, []int{gssapi.ContextFlagInteg, gssapi.ContextFlagConf}, nil)
	if err != nil {
		return nil, key, kerberos.ClassifyError(err)
	}
	token, err = request.Marshal()
	return token, key, err
}

func sendSASL(socket net.Conn, status byte, payload []byte) error {
	_, err := socket.Write(append(binary.BigEndian.AppendUint32([]byte{status}, uint32(len(payload))), payload...))
	return retry.MarkTransient(err)
}

func exchangeSASL(socket net.Conn, status byte, payload []byte) ([]byte, error) {
	if err := sendSASL(socket, status, payload); err != nil {
		return nil, err
	}
	var header [5]byte
	if _, err := io.ReadFull(socket, header[:]); err != nil {
		return nil, retry.MarkTransient(fmt.Errorf("the Kerberos handshake was interrupted (%v); does the metastore use Kerberos?", err))
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > maxSASLMessageBytes {
		return nil, fmt.Errorf("invalid SASL message length %d; is the server a metastore with Kerberos?", size)
	}
	reply := make([]byte, size)
	if _, err := io.ReadFull(socket, reply); err != nil {
		return nil, retry.MarkTransient(err)
	}
	if header[0] != saslOK && header[0] != saslComplete {
		return nil, errkind.AccessDenied.Errorf("the metastore did not accept the Kerberos login: %q", reply)
	}
	return reply, nil
}
