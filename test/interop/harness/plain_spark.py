"""A Spark session without the Iceberg jar, in a separate process, that writes rows to paths.

Each line of standard input is a job as JSON. Each job prints one line: "ok", or "failed:" and the error.
"""

import json
import sys

from pyspark.sql import SparkSession

SETTINGS = {
    "spark.master": "local[2]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    "spark.log.level": "OFF",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def main() -> None:
    spark = SparkSession.builder.config(map=SETTINGS).getOrCreate()
    for line in sys.stdin:
        job = json.loads(line)
        writer = spark.sql(job["query"]).write.mode(job["mode"]).option("partitionOverwriteMode", job["overwrite"])
        try:
            writer.partitionBy("year").parquet(job["path"])
            print("ok", flush=True)
        except Exception as error:  # noqa: BLE001 - The JVM's errors arrive under several Python types.
            print("failed:", ascii(str(error)[:500]), flush=True)
    spark.stop()


if __name__ == "__main__":
    main()
