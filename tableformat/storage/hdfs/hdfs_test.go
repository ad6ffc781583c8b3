package hdfs

import (
	"context"
	"io"
	"net"
	"reflect"
	"slices"
	"testing"

	"github.com/colinmarc/hdfs/v2"
	"github.com/colinmarc/hdfs/v2/hadoopconf"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

type rpcRecorder struct {
	method  string
	request protoreflect.Message
}

func (r *rpcRecorder) Execute(method string, request, _ proto.Message) error {
	r.method, r.request = method, request.ProtoReflect()
	return proto.CheckInitialized(request)
}

func TestRenameNeverOverwrites(t *testing.T) {
	var r rpcRecorder
	if err := renameExclusive(&r, "/from", "/to"); err != nil {
		t.Fatal(err)
	}
	if r.method != "rename2" || r.request.Get(getProtoField(r.request, "dst")).String() != "/to" || r.request.Get(getProtoField(r.request, "overwriteDest")).Bool() {
		t.Errorf("sent %s %v", r.method, r.request.Interface())
	}
}

func TestLibraryHasRequiredUnexportedFields(t *testing.T) {
	clientConn, serverConn := net.Pipe()
	go io.Copy(io.Discard, serverConn) //nolint:errcheck // It ends when the client closes.
	client, err := hdfs.NewClient(hdfs.ClientOptions{Addresses: []string{"pipe"}, User: "u",
		NamenodeDialFunc: func(context.Context, string, string) (net.Conn, error) { return clientConn, nil }})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	defer serverConn.Close()
	if reflect.ValueOf(getNameNode(client)).IsNil() {
		t.Error("the client has no NameNode connection")
	}

	reader := &hdfs.FileReader{}
	blocks := getUnexportedField(reader, "blocks")
	var extents []protoreflect.Message
	for i := range uint64(2) {
		block := reflect.New(blocks.Type().Elem().Elem())
		located := block.Interface().(proto.Message).ProtoReflect()
		located.Set(getProtoField(located, "offset"), protoreflect.ValueOfUint64(100*i))
		extent := located.Mutable(getProtoField(located, "b")).Message()
		extent.Set(getProtoField(extent, "numBytes"), protoreflect.ValueOfUint64(100))
		blocks.Set(reflect.Append(blocks, block))
		extents = append(extents, extent)
	}
	limitReadRange(reader, 130)
	for i, expected := range []uint64{100, 30} {
		if got := extents[i].Get(getProtoField(extents[i], "numBytes")).Uint(); got != expected {
			t.Errorf("block %d is read for %d bytes, expected %d", i, got, expected)
		}
	}
}

func TestAuthorityResolvesAsInHadoop(t *testing.T) {
	conf := hadoopconf.HadoopConf{
		"fs.defaultFS": "hdfs://mycluster", "dfs.nameservices": "other, mycluster", "dfs.ha.namenodes.mycluster": "a, b",
		"dfs.namenode.rpc-address.mycluster.a": "one:8020", "dfs.namenode.rpc-address.mycluster.b": "two:8020",
		"dfs.namenode.rpc-address.other": "three:9000",
	}
	for authority, expected := range map[string][]string{
		"mycluster": {"one:8020", "two:8020"}, "": {"one:8020", "two:8020"}, "other": {"three:9000"},
		"host": {"host:8020"}, "host:9000": {"host:9000"},
	} {
		if got, err := resolveNameNodes(conf, authority); !slices.Equal(got, expected) {
			t.Errorf("%q is %v, %v", authority, got, err)
		}
	}
}
