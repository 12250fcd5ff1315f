set -eu
export CLUSTER_ID=${CLUSTER_ID:-U3RhbmQtaW4gY2x1c3Rlcg}
java=(java -Xmx1g -XX:TieredStopAtLevel=1 -cp '/opt/kafka/libs/*')
config=/opt/kafka/config
: > $config/server.properties
# Kafka's own class turns KAFKA_* into properties and formats the storage, as in apache/kafka.
said=$("${java[@]}" kafka.docker.KafkaDockerWrapper setup -D /none -M /none -F $config 2>&1) ||
    grep -i "already formatted" <<< "$said" || { echo "$said"; exit 1; }
exec "${java[@]}" kafka.Kafka $config/server.properties
