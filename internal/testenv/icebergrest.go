package testenv

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
)

// StartIcebergREST runs Apache Iceberg's reference REST catalog until the test ends, and
// returns its URL. Its tables lie in the MinIO server at the given URL, or in folders if that is empty.
func StartIcebergREST(t testing.TB, minio string) string {
	t.Helper()
	readers := filepath.Join(cmp.Or(os.Getenv("ETL_TOOLS"), "/var/tmp/etl-tools"), "readers")
	dir, port := t.TempDir(), strconv.Itoa(FreePort(t))
	// Hadoop's libraries come with Spark.
	classes := readers + "/iceberg-rest/*:" + readers + "/lib/python3.12/site-packages/pyspark/jars/*"
	cmd := exec.Command(filepath.Join(readers, "bin", "java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Djava.io.tmpdir="+dir,
		"-cp", classes, filepath.Join(Root(t), "sink", "iceberg", "testdata", "RestServer.java"), port,
		"catalog-impl=org.apache.iceberg.jdbc.JdbcCatalog", "uri=jdbc:sqlite:"+filepath.Join(dir, "catalog.db"), "clients=1", "warehouse="+dir)
	if minio != "" {
		cmd.Args = append(cmd.Args, "io-impl=org.apache.iceberg.aws.s3.S3FileIO", "client.region=us-east-1",
			"s3.endpoint="+minio, "s3.path-style-access=true", "s3.access-key-id="+AWSKey, "s3.secret-access-key="+AWSSecret)
	}
	cmd.Env = []string{"HOME=" + dir, "LC_ALL=C.UTF-8", "AWS_EC2_METADATA_DISABLED=true"}
	Start(t, cmd)
	awaitHTTP(t, "http://127.0.0.1:"+port+"/v1/config")
	return "http://127.0.0.1:" + port
}
