"""A broker as a managed service runs it: SASL over TLS, and nothing allowed without an ACL."""

import datetime
import ipaddress
from contextlib import contextmanager

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tarry_ops.local.kafka import LocalKafka
from tarry_ops.local.ports import LOOPBACK, free_port
from tests.support.waiting import wait_until

PASSWORD = "only-for-the-test-broker"
REQUEST_LIMIT = 40 * 2**20

_MODULES = "org.apache.kafka.common.security"
_OPERATIONS = {operation.name.replace("_", ""): operation for operation in AclOperation}


class SecuredKafka:
    def __init__(self, bootstrap, certificate, plain_bootstrap):
        self.bootstrap = bootstrap
        self.certificate = certificate
        self.plain_bootstrap = plain_bootstrap
        self.admin = AdminClient({"bootstrap.servers": plain_bootstrap, "log_level": 0})

    def add_scram_user(self, name):
        credential = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        user = UserScramCredentialUpsertion(name, credential, PASSWORD.encode())
        self.admin.alter_user_scram_credentials([user])[name].result()

    def create(self, topics):
        """Create the topics of a plan."""
        new = [
            NewTopic(t["name"], t["partitions"], t["replication_factor"], config=t["config"])
            for t in topics
        ]
        for answer in self.admin.create_topics(new).values():
            answer.result()
        names = {topic["name"] for topic in topics}
        wait_until(lambda: names <= self.admin.list_topics(timeout=30).topics.keys())

    def grant(self, user, acls, *roles):
        """Grant the ACLs that a plan lists for these roles."""
        bindings = [
            AclBinding(
                ResourceType[acl["resource"].upper()],
                acl["name"],
                ResourcePatternType[acl["pattern"].upper()],
                f"User:{user}",
                "*",
                _OPERATIONS[operation.upper()],
                AclPermissionType.ALLOW,
            )
            for acl in acls
            if acl["role"] in roles
            for operation in acl["operations"]
        ]
        for answer in self.admin.create_acls(bindings).values():
            answer.result()
        anything = (ResourceType.ANY, None, ResourcePatternType.ANY, None, None, AclOperation.ANY)
        every = AclBindingFilter(*anything, AclPermissionType.ANY)
        wait_until(lambda: set(bindings) <= set(self.admin.describe_acls(every).result()))


@contextmanager
def secured_kafka(directory):
    """PLAIN knows the user `ingest`. OAUTHBEARER takes an unsigned token's word for its subject."""
    address = f"{LOOPBACK}:{free_port()}"
    certificate, keystore = _certify(directory)
    listener = "listener.name.client"
    properties = {
        "listeners": f"BROKER://{{address}},CONTROLLER://{{controller_address}},CLIENT://{address}",
        "listener.security.protocol.map": "BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT,CLIENT:SASL_SSL",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore,
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        f"{listener}.plain.sasl.jaas.config": (
            f'{_MODULES}.plain.PlainLoginModule required user_ingest="{PASSWORD}";'
        ),
        f"{listener}.scram-sha-512.sasl.jaas.config": (
            f"{_MODULES}.scram.ScramLoginModule required;"
        ),
        f"{listener}.oauthbearer.sasl.jaas.config": (
            f"{_MODULES}.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";'
        ),
        # Without this a connection would outlive its token.
        f"{listener}.oauthbearer.connections.max.reauth.ms": 3_600_000,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        # Whoever uses the plain listeners: the broker itself, and the test as its administrator.
        "super.users": "User:ANONYMOUS",
        "socket.request.max.bytes": REQUEST_LIMIT,
        # Kafka's default, with which the group coordinator takes a while to start.
        "offsets.topic.num.partitions": 50,
    }
    with LocalKafka(directory, properties=properties) as broker:
        yield SecuredKafka(address, certificate, broker.bootstrap)
        broker.kill()


def _certify(directory):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test broker")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))])
    pem = serialization.Encoding.PEM
    public = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(address, critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(pem)
    )
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    certificate, keystore = directory / "ca.pem", directory / "keystore.pem"
    certificate.write_bytes(public)
    keystore.write_bytes(private + public)
    return certificate, keystore
