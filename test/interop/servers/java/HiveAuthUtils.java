package org.apache.hadoop.hive.common.auth;

import java.net.InetSocketAddress;
import org.apache.thrift.transport.TServerSocket;
import org.apache.thrift.transport.TTransportException;

/** Shadows Hive 2.3's class of this name, which always binds the metastore to all interfaces. */
public class HiveAuthUtils {
  public static TServerSocket getServerSocket(String host, int port) throws TTransportException {
    return new TServerSocket(new InetSocketAddress("127.0.0.1", port));
  }
}
