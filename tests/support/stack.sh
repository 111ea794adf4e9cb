# shellcheck shell=bash
# Brings everything that the tests need into target/stack. Source it from the project's root.

# shellcheck source=tests/support/system.sh
source tests/support/system.sh

stack=$PWD/target/stack

# fetch FOLDER PINS COMMAND...: fills a fresh folder by the command, whenever the pins have changed.
fetch() {
  local folder=$stack/$1 pins=$2
  shift 2
  cmp -s "$pins" "$folder/pins" && return
  echo "Fetching what $pins names"
  rm -rf "$folder"
  mkdir -p "$folder"
  "$@"
  cp "$pins" "$folder/pins"
}

# fetch_jars POM FOLDER
fetch_jars() {
  mvn -q -B -f "$1" -DincludeScope=runtime -DoutputDirectory="$stack/$2" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
}

fetch_python() {
  python3 -m venv "$stack/venv"
  "$stack/venv/bin/pip" install -q --disable-pip-version-check -r tests/requirements.txt
}

# fetch_conda PACKAGES FOLDER
fetch_conda() {
  command -v micromamba >/dev/null || {
    echo "The tests need micromamba, to fetch from conda-forge what $1 names." >&2
    exit 1
  }
  micromamba create -q -y -p "$stack/$2/env" --override-channels -c conda-forge -f "$1"
}

fetch_node() {
  cp tests/package.json "$stack/node"
  npm install --silent --no-audit --no-fund --prefix "$stack/node"
}

# TEST_KAFKA, such as 4.4.0, replaces the version in the pom.
kafka_pom=$(mktemp)
sed "/kafka_2.13/{n;s/[0-9.]\{5,\}/${TEST_KAFKA:-&}/}" tests/support/kafka/pom.xml >"$kafka_pom"
fetch kafka "$kafka_pom" fetch_jars "$kafka_pom" kafka
rm "$kafka_pom"
for jars in 0.8 0.9 spark; do
  fetch "kafka-$jars" "tests/support/kafka/pom-$jars.xml" \
    fetch_jars "tests/support/kafka/pom-$jars.xml" "kafka-$jars"
done
# Kafka 0.8 and 0.9 do not run on a later Java.
fetch java-8 tests/support/kafka/java-8.txt fetch_conda tests/support/kafka/java-8.txt java-8
fetch java tests/interop/java/pom.xml fetch_jars tests/interop/java/pom.xml java
fetch hubs tests/event_hubs/java/pom.xml fetch_jars tests/event_hubs/java/pom.xml hubs
fetch spring examples/spring/pom.xml fetch_jars examples/spring/pom.xml spring
fetch joram tests/applications/joram/pom.xml fetch_jars tests/applications/joram/pom.xml joram
fetch artemis tests/support/artemis/pom.xml fetch_jars tests/support/artemis/pom.xml artemis
fetch activemq tests/support/activemq/pom.xml fetch_jars tests/support/activemq/pom.xml activemq
fetch qpid tests/support/qpid/pom.xml fetch_jars tests/support/qpid/pom.xml qpid
fetch rabbitmq tests/support/rabbitmq/packages.txt fetch_conda tests/support/rabbitmq/packages.txt rabbitmq
fetch kubernetes tests/support/kubernetes/packages.txt fetch_conda tests/support/kubernetes/packages.txt kubernetes
fetch keycloak tests/support/keycloak/pom.xml fetch_jars tests/support/keycloak/pom.xml keycloak
fetch venv tests/requirements.txt fetch_python
fetch node tests/package.json fetch_node
export PATH=$stack/venv/bin:$stack/node/node_modules/.bin:$PATH
export NODE_PATH=$stack/node/node_modules
