package hdfs

import (
	"reflect"
	"unsafe"

	"github.com/colinmarc/hdfs/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// This file has the two operations that need unexported fields of the HDFS library. A test fails if an upgrade changes
// those.

// getUnexportedField returns an unexported field of the struct that owner points to.
func getUnexportedField[T any](owner *T, name string) reflect.Value {
	field := reflect.ValueOf(owner).Elem().FieldByName(name)
	return reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem()
}

type nameNodeConnection interface {
	Execute(method string, request, response proto.Message) error
}

func getNameNode(client *hdfs.Client) nameNodeConnection {
	return getUnexportedField(client, "namenode").Interface().(nameNodeConnection)
}

func getProtoField(m protoreflect.Message, name protoreflect.Name) protoreflect.FieldDescriptor {
	return m.Descriptor().Fields().ByName(name)
}

// renameExclusive calls rename2 with overwriteDest=false. Client.Rename always overwrites, which would lose one of two
// concurrent commits.
func renameExclusive(node nameNodeConnection, from, to string) error {
	requestType, err := protoregistry.GlobalTypes.FindMessageByName("hadoop.hdfs.Rename2RequestProto")
	if err != nil {
		return err
	}
	responseType, err := protoregistry.GlobalTypes.FindMessageByName("hadoop.hdfs.Rename2ResponseProto")
	if err != nil {
		return err
	}
	request := requestType.New()
	request.Set(getProtoField(request, "src"), protoreflect.ValueOfString(from))
	request.Set(getProtoField(request, "dst"), protoreflect.ValueOfString(to))
	request.Set(getProtoField(request, "overwriteDest"), protoreflect.ValueOfBool(false))
	return node.Execute("rename2", request.Interface(), responseType.New().Interface())
}

// limitReadRange makes a reader that has located its blocks request no byte past end. The library always requests the rest
// of the block, up to 128 MB, so a small read would transfer as much as the socket buffers hold.
func limitReadRange(reader *hdfs.FileReader, end uint64) {
	blocks := getUnexportedField(reader, "blocks")
	for i := range blocks.Len() {
		located := blocks.Index(i).Interface().(proto.Message).ProtoReflect()
		start := located.Get(getProtoField(located, "offset")).Uint()
		block := located.Mutable(getProtoField(located, "b")).Message()
		if length := getProtoField(block, "numBytes"); start < end && end < start+block.Get(length).Uint() {
			block.Set(length, protoreflect.ValueOfUint64(end-start))
		}
	}
}
