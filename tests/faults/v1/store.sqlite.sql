BEGIN TRANSACTION;
CREATE TABLE tarry_activity (
	line TEXT NOT NULL, 
	automation INTEGER NOT NULL, 
	at DOUBLE NOT NULL, 
	PRIMARY KEY (line, automation)
);
CREATE TABLE tarry_audit (
	id INTEGER NOT NULL, 
	at DOUBLE NOT NULL, 
	who TEXT NOT NULL, 
	action TEXT NOT NULL, 
	automations TEXT NOT NULL, 
	detail TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE tarry_automations (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	first_name TEXT NOT NULL, 
	owner TEXT, 
	options JSON NOT NULL, 
	registered_at DOUBLE NOT NULL, 
	paused BOOLEAN NOT NULL, 
	retired BOOLEAN NOT NULL, 
	next_permit DOUBLE NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (first_name), 
	UNIQUE (name)
);
INSERT INTO "tarry_automations" VALUES(1,'ship','ship',NULL,'{"types": ["*"], "grace": 0.0, "quiet": 0.0, "max_wait": 0.0, "ordered": true, "attempts": 10, "timeout": 60.0, "concurrency": 100, "sources": ["shop"]}',1.79906712009530830387e+09,0,0,0.0);
CREATE TABLE tarry_bodies (
	"key" TEXT NOT NULL, 
	automation INTEGER NOT NULL, 
	record BLOB NOT NULL, 
	PRIMARY KEY ("key", automation)
);
INSERT INTO "tarry_bodies" VALUES('shop/dead',1,X'C301CAF5C9B4121EAAAD08646561640873686F70146F726465722E706169640E6F726465722D32028080F28183898506C08DA983838985060218636F6E74656E742D74797065206170706C69636174696F6E2F6A736F6E008A017B2274797065223A20226F726465722E70616964222C202264617461223A207B226F726465725F6964223A20226F726465722D32222C20226E6F7465223A2022C3BC227D7D');
INSERT INTO "tarry_bodies" VALUES('shop/queued',1,X'C301CAF5C9B4121EAAAD0C7175657565640873686F70146F726465722E706169640E6F726465722D33028080F28183898506C08DA983838985060218636F6E74656E742D74797065206170706C69636174696F6E2F6A736F6E008A017B2274797065223A20226F726465722E70616964222C202264617461223A207B226F726465725F6964223A20226F726465722D33222C20226E6F7465223A2022C3BC227D7D');
CREATE TABLE tarry_forgotten (
	"key" TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	erased BOOLEAN NOT NULL, 
	buried_to BIGINT, 
	PRIMARY KEY ("key")
);
CREATE TABLE tarry_history (
	"key" TEXT NOT NULL, 
	automation INTEGER NOT NULL, 
	at DOUBLE NOT NULL, 
	what TEXT NOT NULL, 
	detail TEXT NOT NULL, 
	PRIMARY KEY ("key", automation, at, what)
);
INSERT INTO "tarry_history" VALUES('shop/dead',1,1.79906712182685852045e+09,'dead','Reject: no such customer');
CREATE TABLE tarry_letters (
	"key" TEXT NOT NULL, 
	automation INTEGER NOT NULL, 
	partition INTEGER NOT NULL, 
	revision BIGINT NOT NULL, 
	PRIMARY KEY ("key", automation)
);
CREATE TABLE tarry_orders (
	"key" TEXT NOT NULL, 
	automation INTEGER NOT NULL, 
	partition INTEGER NOT NULL, 
	action TEXT NOT NULL, 
	position BIGINT NOT NULL, 
	PRIMARY KEY ("key", automation)
);
CREATE TABLE tarry_partitions (
	automation INTEGER NOT NULL, 
	partition INTEGER NOT NULL, 
	epoch BIGINT NOT NULL, 
	revision BIGINT NOT NULL, 
	log_offset BIGINT NOT NULL, 
	due_offset BIGINT NOT NULL, 
	log_reached BIGINT NOT NULL, 
	next_place BIGINT NOT NULL, 
	processed BIGINT NOT NULL, 
	duplicates BIGINT NOT NULL, 
	holder TEXT, 
	heartbeats BIGINT NOT NULL, 
	seen_at DOUBLE, 
	halted BOOLEAN NOT NULL, 
	log_topic_id TEXT NOT NULL, 
	due_topic_id TEXT NOT NULL, 
	PRIMARY KEY (automation, partition)
);
INSERT INTO "tarry_partitions" VALUES(1,0,1,3,1,0,1,1,1,0,NULL,7,1.79906712286256599423e+09,0,'7hqv13osRO20peIXoEX8gw','CV7FbQF6Tw6Edn6DqHLWsA');
INSERT INTO "tarry_partitions" VALUES(1,1,1,5,3,0,3,3,0,0,NULL,8,1.79906712286256599423e+09,0,'7hqv13osRO20peIXoEX8gw','CV7FbQF6Tw6Edn6DqHLWsA');
CREATE TABLE tarry_replays (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	automation INTEGER NOT NULL, 
	partition INTEGER NOT NULL, 
	next_offset BIGINT NOT NULL, 
	until_offset BIGINT NOT NULL, 
	admits BOOLEAN NOT NULL, 
	sources JSON, 
	types JSON, 
	entities JSON
);
CREATE TABLE tarry_runs (
	"key" TEXT NOT NULL, 
	automation INTEGER NOT NULL, 
	partition INTEGER NOT NULL, 
	source TEXT NOT NULL, 
	type TEXT NOT NULL, 
	entity TEXT NOT NULL, 
	status TEXT NOT NULL, 
	received_at DOUBLE NOT NULL, 
	due_at DOUBLE NOT NULL, 
	log_offset BIGINT, 
	line TEXT, 
	place BIGINT NOT NULL, 
	attempts INTEGER NOT NULL, 
	ran_at DOUBLE, 
	version TEXT, 
	duplicates INTEGER NOT NULL, 
	last_offset BIGINT, 
	stored INTEGER NOT NULL, 
	generation INTEGER NOT NULL, 
	burst TEXT, 
	has_steps BOOLEAN NOT NULL, 
	running BOOLEAN NOT NULL, 
	suspicion INTEGER NOT NULL, 
	excused_since DOUBLE, 
	unfiltered BOOLEAN NOT NULL, 
	cause TEXT, 
	error TEXT, 
	traceback TEXT, 
	PRIMARY KEY ("key", automation)
);
INSERT INTO "tarry_runs" VALUES('shop/processed',1,0,'shop','order.paid','order-1','processed',1700000001.5,1700000001.5,0,NULL,0,1,1.7990671218264660835e+09,'76aacbf3',0,NULL,0,0,NULL,1,0,0,NULL,0,NULL,NULL,NULL);
INSERT INTO "tarry_runs" VALUES('shop/dead',1,1,'shop','order.paid','order-2','dead',1700000001.5,1700000001.5,0,NULL,0,1,1.79906712182685852045e+09,'76aacbf3',0,NULL,159,0,NULL,1,0,0,NULL,0,'rejected','Reject: no such customer','Traceback (most recent call last):
  File "/project/automations.py", line 11, in ship
    raise Reject("no such customer")
tarry.errors.Reject: no such customer
');
INSERT INTO "tarry_runs" VALUES('shop/waiting',1,1,'shop','order.paid','order-3','waiting',1700000001.5,1.79906712582629251485e+09,1,'shop/order-3',1,0,1.79906712182629251479e+09,'76aacbf3',0,NULL,0,0,NULL,1,0,0,1.79906712182629251479e+09,0,'retry_later','RetryLater: asked to wait 4 s',NULL);
INSERT INTO "tarry_runs" VALUES('shop/queued',1,1,'shop','order.paid','order-3','received',1700000001.5,1700000001.5,2,'shop/order-3',2,0,NULL,NULL,0,NULL,161,0,NULL,0,0,0,NULL,0,NULL,NULL,NULL);
CREATE TABLE tarry_steps (
	"key" TEXT NOT NULL, 
	automation INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	state TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	result TEXT NOT NULL, 
	request_digest TEXT NOT NULL, 
	PRIMARY KEY ("key", automation, name)
);
INSERT INTO "tarry_steps" VALUES('shop/processed',1,'label','done',1.79906712182517266275e+09,'"label of processed"','4f53cda18c2baa0c0354bb5f9a3ecbe5');
INSERT INTO "tarry_steps" VALUES('shop/dead',1,'label','done',1.79906712182518196104e+09,'"label of dead"','4f53cda18c2baa0c0354bb5f9a3ecbe5');
INSERT INTO "tarry_steps" VALUES('shop/waiting',1,'label','done',1.79906712182514953615e+09,'"label of waiting"','4f53cda18c2baa0c0354bb5f9a3ecbe5');
CREATE TABLE tarry_store (
	id TEXT NOT NULL, 
	namespace TEXT NOT NULL, 
	partitions INTEGER NOT NULL, 
	retry_topic_ids JSON, 
	copied_to JSON, 
	PRIMARY KEY (id)
);
INSERT INTO "tarry_store" VALUES('a37911a2ac4a48a29db16093c9bbe6ad','NAMESPACE',2,'{"NAMESPACE.retry.3s": "JegzfIZ8Rd2cJnURBVWD8w", "NAMESPACE.retry.5s": "5ddklLjYQfya9ePMLzmCiA", "NAMESPACE.retry.10s": "dYLztLFlTuWGbY3MVhzgmQ", "NAMESPACE.retry.15s": "GFWvPE3xT8WfnXnCQcVBgQ", "NAMESPACE.retry.30s": "tZusTcJkTD6RS4jWBhiyBA", "NAMESPACE.retry.1m": "wTJYalZjRWil9HQSJF7Y1Q", "NAMESPACE.retry.2m": "6BW7b9tNTwyTG98KfmNP7Q", "NAMESPACE.retry.5m": "hWqEncqPSBq5Gghmj6lSGg", "NAMESPACE.retry.10m": "WCsz36EwQYqaRsWYoNZAWw", "NAMESPACE.retry.15m": "Qyji6gubR1m67iSQG2d5Wg", "NAMESPACE.retry.30m": "bQvCYcvJST6fF7MEjkr6PA", "NAMESPACE.retry.1h": "7EI4Mp2GTum1ozMh5NlBYg", "NAMESPACE.retry.6h": "A/wOf/wVTEewGt1pC09UUA", "NAMESPACE.retry.1d": "RX/QVKtbRmO93iMXg1MFVw"}',NULL);
CREATE TABLE tarry_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT tarry_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "tarry_version" VALUES('1');
CREATE INDEX tarry_letters_pending ON tarry_letters (automation, partition);
CREATE INDEX tarry_orders_pending ON tarry_orders (automation, action, position);
CREATE INDEX tarry_runs_dead ON tarry_runs (automation, cause) WHERE status = 'dead';
CREATE INDEX tarry_runs_open ON tarry_runs (line, automation, place) WHERE line IS NOT NULL;
CREATE INDEX tarry_runs_stored ON tarry_runs (automation, partition, line) WHERE line IS NOT NULL AND stored > 0;
CREATE INDEX tarry_runs_entity ON tarry_runs (entity);
CREATE INDEX tarry_runs_received ON tarry_runs (received_at);
DELETE FROM "sqlite_sequence";
COMMIT;
