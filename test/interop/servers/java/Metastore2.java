import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.txn.TxnDbUtil;

/** Hive Metastore 2.3. It creates most of its database tables automatically, but not the lock tables. */
public class Metastore2 {
  public static void main(String[] arguments) throws Throwable {
    if (!Files.exists(Path.of("db"))) {
      TxnDbUtil.prepDb(new HiveConf());
    }
    HiveMetaStore.main(arguments);
  }
}
