CREATE TABLE tarry_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT tarry_version_pkc PRIMARY KEY (version_num)
);
CREATE TABLE tarry_activity (
	line TEXT COLLATE "C" NOT NULL, 
	automation INTEGER NOT NULL, 
	at DOUBLE PRECISION NOT NULL, 
	PRIMARY KEY (line, automation)
);
CREATE TABLE tarry_audit (
	id SERIAL NOT NULL, 
	at DOUBLE PRECISION NOT NULL, 
	who TEXT NOT NULL, 
	action TEXT NOT NULL, 
	automations TEXT NOT NULL, 
	detail TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE tarry_automations (
	id SERIAL NOT NULL, 
	name TEXT NOT NULL, 
	first_name TEXT NOT NULL, 
	owner TEXT, 
	options JSON NOT NULL, 
	registered_at DOUBLE PRECISION NOT NULL, 
	paused BOOLEAN NOT NULL, 
	retired BOOLEAN NOT NULL, 
	next_permit DOUBLE PRECISION NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (first_name), 
	UNIQUE (name)
);
CREATE TABLE tarry_bodies (
	key TEXT COLLATE "C" NOT NULL, 
	automation INTEGER NOT NULL, 
	record BYTEA NOT NULL, 
	PRIMARY KEY (key, automation)
);
CREATE TABLE tarry_forgotten (
	key TEXT COLLATE "C" NOT NULL, 
	at DOUBLE PRECISION NOT NULL, 
	erased BOOLEAN NOT NULL, 
	buried_to BIGINT, 
	PRIMARY KEY (key)
);
CREATE TABLE tarry_history (
	key TEXT COLLATE "C" NOT NULL, 
	automation INTEGER NOT NULL, 
	at DOUBLE PRECISION NOT NULL, 
	what TEXT NOT NULL, 
	detail TEXT NOT NULL, 
	PRIMARY KEY (key, automation, at, what)
);
CREATE TABLE tarry_letters (
	key TEXT COLLATE "C" NOT NULL, 
	automation INTEGER NOT NULL, 
	partition INTEGER NOT NULL, 
	revision BIGINT NOT NULL, 
	PRIMARY KEY (key, automation)
);
CREATE INDEX tarry_letters_pending ON tarry_letters (automation, partition);
CREATE TABLE tarry_orders (
	key TEXT COLLATE "C" NOT NULL, 
	automation INTEGER NOT NULL, 
	partition INTEGER NOT NULL, 
	action TEXT NOT NULL, 
	position BIGINT NOT NULL, 
	PRIMARY KEY (key, automation)
);
CREATE INDEX tarry_orders_pending ON tarry_orders (automation, action, position);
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
	seen_at DOUBLE PRECISION, 
	halted BOOLEAN NOT NULL, 
	log_topic_id TEXT NOT NULL, 
	due_topic_id TEXT NOT NULL, 
	PRIMARY KEY (automation, partition)
);
CREATE TABLE tarry_replays (
	id SERIAL NOT NULL, 
	automation INTEGER NOT NULL, 
	partition INTEGER NOT NULL, 
	next_offset BIGINT NOT NULL, 
	until_offset BIGINT NOT NULL, 
	admits BOOLEAN NOT NULL, 
	sources JSON, 
	types JSON, 
	entities JSON, 
	PRIMARY KEY (id)
);
CREATE TABLE tarry_runs (
	key TEXT COLLATE "C" NOT NULL, 
	automation INTEGER NOT NULL, 
	partition INTEGER NOT NULL, 
	source TEXT NOT NULL, 
	type TEXT NOT NULL, 
	entity TEXT COLLATE "C" NOT NULL, 
	status TEXT NOT NULL, 
	received_at DOUBLE PRECISION NOT NULL, 
	due_at DOUBLE PRECISION NOT NULL, 
	log_offset BIGINT, 
	line TEXT COLLATE "C", 
	place BIGINT NOT NULL, 
	attempts INTEGER NOT NULL, 
	ran_at DOUBLE PRECISION, 
	version TEXT, 
	duplicates INTEGER NOT NULL, 
	last_offset BIGINT, 
	stored INTEGER NOT NULL, 
	generation INTEGER NOT NULL, 
	burst TEXT, 
	has_steps BOOLEAN NOT NULL, 
	running BOOLEAN NOT NULL, 
	suspicion INTEGER NOT NULL, 
	excused_since DOUBLE PRECISION, 
	unfiltered BOOLEAN NOT NULL, 
	cause TEXT, 
	error TEXT, 
	traceback TEXT, 
	PRIMARY KEY (key, automation)
);
CREATE INDEX tarry_runs_dead ON tarry_runs (automation, cause) WHERE status = 'dead';
CREATE INDEX tarry_runs_open ON tarry_runs (line, automation, place) WHERE line IS NOT NULL;
CREATE INDEX tarry_runs_stored ON tarry_runs (automation, partition, line) WHERE line IS NOT NULL AND stored > 0;
CREATE INDEX tarry_runs_entity ON tarry_runs (entity);
CREATE INDEX tarry_runs_received ON tarry_runs (received_at);
CREATE TABLE tarry_steps (
	key TEXT COLLATE "C" NOT NULL, 
	automation INTEGER NOT NULL, 
	name TEXT COLLATE "C" NOT NULL, 
	state TEXT NOT NULL, 
	at DOUBLE PRECISION NOT NULL, 
	result TEXT NOT NULL, 
	request_digest TEXT NOT NULL, 
	PRIMARY KEY (key, automation, name)
);
CREATE TABLE tarry_store (
	id TEXT NOT NULL, 
	namespace TEXT NOT NULL, 
	partitions INTEGER NOT NULL, 
	retry_topic_ids JSON, 
	copied_to JSON, 
	PRIMARY KEY (id)
);
INSERT INTO tarry_automations SELECT * FROM json_populate_record(NULL::tarry_automations, $row${"id":1,"name":"ship","first_name":"ship","owner":null,"options":{"types": ["*"], "grace": 0.0, "quiet": 0.0, "max_wait": 0.0, "ordered": true, "attempts": 10, "timeout": 60.0, "concurrency": 100, "sources": ["shop"]},"registered_at":1799067127.190429,"paused":false,"retired":false,"next_permit":0}$row$);
INSERT INTO tarry_bodies SELECT * FROM json_populate_record(NULL::tarry_bodies, $row${"key":"shop/dead","automation":1,"record":"\\xc301caf5c9b4121eaaad08646561640873686f70146f726465722e706169640e6f726465722d32028080f28183898506c08da983838985060218636f6e74656e742d74797065206170706c69636174696f6e2f6a736f6e008a017b2274797065223a20226f726465722e70616964222c202264617461223a207b226f726465725f6964223a20226f726465722d32222c20226e6f7465223a2022c3bc227d7d"}$row$);
INSERT INTO tarry_bodies SELECT * FROM json_populate_record(NULL::tarry_bodies, $row${"key":"shop/queued","automation":1,"record":"\\xc301caf5c9b4121eaaad0c7175657565640873686f70146f726465722e706169640e6f726465722d33028080f28183898506c08da983838985060218636f6e74656e742d74797065206170706c69636174696f6e2f6a736f6e008a017b2274797065223a20226f726465722e70616964222c202264617461223a207b226f726465725f6964223a20226f726465722d33222c20226e6f7465223a2022c3bc227d7d"}$row$);
INSERT INTO tarry_history SELECT * FROM json_populate_record(NULL::tarry_history, $row${"key":"shop/dead","automation":1,"at":1799067128.9942453,"what":"dead","detail":"Reject: no such customer"}$row$);
INSERT INTO tarry_partitions SELECT * FROM json_populate_record(NULL::tarry_partitions, $row${"automation":1,"partition":0,"epoch":1,"revision":3,"log_offset":1,"due_offset":0,"log_reached":1,"next_place":1,"processed":1,"duplicates":0,"holder":null,"heartbeats":6,"seen_at":1799067129.6250417,"halted":false,"log_topic_id":"Na60G8DTRmOqJji9B7Imcw","due_topic_id":"FU9pPomnTxWr0GpHa7Ehtg"}$row$);
INSERT INTO tarry_partitions SELECT * FROM json_populate_record(NULL::tarry_partitions, $row${"automation":1,"partition":1,"epoch":1,"revision":5,"log_offset":3,"due_offset":0,"log_reached":3,"next_place":3,"processed":0,"duplicates":0,"holder":null,"heartbeats":9,"seen_at":1799067129.6250417,"halted":false,"log_topic_id":"Na60G8DTRmOqJji9B7Imcw","due_topic_id":"FU9pPomnTxWr0GpHa7Ehtg"}$row$);
INSERT INTO tarry_runs SELECT * FROM json_populate_record(NULL::tarry_runs, $row${"key":"shop/processed","automation":1,"partition":0,"source":"shop","type":"order.paid","entity":"order-1","status":"processed","received_at":1700000001.5,"due_at":1700000001.5,"log_offset":0,"line":null,"place":0,"attempts":1,"ran_at":1799067128.9917064,"version":"76aacbf3","duplicates":0,"last_offset":null,"stored":0,"generation":0,"burst":null,"has_steps":true,"running":false,"suspicion":0,"excused_since":null,"unfiltered":false,"cause":null,"error":null,"traceback":null}$row$);
INSERT INTO tarry_runs SELECT * FROM json_populate_record(NULL::tarry_runs, $row${"key":"shop/dead","automation":1,"partition":1,"source":"shop","type":"order.paid","entity":"order-2","status":"dead","received_at":1700000001.5,"due_at":1700000001.5,"log_offset":0,"line":null,"place":0,"attempts":1,"ran_at":1799067128.9942453,"version":"76aacbf3","duplicates":0,"last_offset":null,"stored":159,"generation":0,"burst":null,"has_steps":true,"running":false,"suspicion":0,"excused_since":null,"unfiltered":false,"cause":"rejected","error":"Reject: no such customer","traceback":"Traceback (most recent call last):\n  File \"/project/automations.py\", line 11, in ship\n    raise Reject(\"no such customer\")\ntarry.errors.Reject: no such customer\n"}$row$);
INSERT INTO tarry_runs SELECT * FROM json_populate_record(NULL::tarry_runs, $row${"key":"shop/waiting","automation":1,"partition":1,"source":"shop","type":"order.paid","entity":"order-3","status":"waiting","received_at":1700000001.5,"due_at":1799067132.994365,"log_offset":1,"line":"shop/order-3","place":1,"attempts":0,"ran_at":1799067128.994365,"version":"76aacbf3","duplicates":0,"last_offset":null,"stored":0,"generation":0,"burst":null,"has_steps":true,"running":false,"suspicion":0,"excused_since":1799067128.994365,"unfiltered":false,"cause":"retry_later","error":"RetryLater: asked to wait 4 s","traceback":null}$row$);
INSERT INTO tarry_runs SELECT * FROM json_populate_record(NULL::tarry_runs, $row${"key":"shop/queued","automation":1,"partition":1,"source":"shop","type":"order.paid","entity":"order-3","status":"received","received_at":1700000001.5,"due_at":1700000001.5,"log_offset":2,"line":"shop/order-3","place":2,"attempts":0,"ran_at":null,"version":null,"duplicates":0,"last_offset":null,"stored":161,"generation":0,"burst":null,"has_steps":false,"running":false,"suspicion":0,"excused_since":null,"unfiltered":false,"cause":null,"error":null,"traceback":null}$row$);
INSERT INTO tarry_steps SELECT * FROM json_populate_record(NULL::tarry_steps, $row${"key":"shop/processed","automation":1,"name":"label","state":"done","at":1799067128.9879777,"result":"\"label of processed\"","request_digest":"4f53cda18c2baa0c0354bb5f9a3ecbe5"}$row$);
INSERT INTO tarry_steps SELECT * FROM json_populate_record(NULL::tarry_steps, $row${"key":"shop/dead","automation":1,"name":"label","state":"done","at":1799067128.9901915,"result":"\"label of dead\"","request_digest":"4f53cda18c2baa0c0354bb5f9a3ecbe5"}$row$);
INSERT INTO tarry_steps SELECT * FROM json_populate_record(NULL::tarry_steps, $row${"key":"shop/waiting","automation":1,"name":"label","state":"done","at":1799067128.9902043,"result":"\"label of waiting\"","request_digest":"4f53cda18c2baa0c0354bb5f9a3ecbe5"}$row$);
INSERT INTO tarry_store SELECT * FROM json_populate_record(NULL::tarry_store, $row${"id":"c3ac2876507742bb8ca10b559f9bbd10","namespace":"NAMESPACE","partitions":2,"retry_topic_ids":{"NAMESPACE.retry.3s": "YY00YIdoQ8K7vJcNOZ/xXg", "NAMESPACE.retry.5s": "wRTOJUnJQd60tlPans/prQ", "NAMESPACE.retry.10s": "5TTwFBAgTj2eoYtaqsjwnA", "NAMESPACE.retry.15s": "AvLdB/ddQEu9c/tkw5YMGw", "NAMESPACE.retry.30s": "DuC9UcTOTdW2PDOO830AMw", "NAMESPACE.retry.1m": "RWPrRFyFRFKiI0JPBrhmaA", "NAMESPACE.retry.2m": "hvkHnmORSTyL9wahLVkQjw", "NAMESPACE.retry.5m": "B6K4yAmmSoG7CKboK64mgQ", "NAMESPACE.retry.10m": "Av6nuov5ScGiaFcdzxQ8HQ", "NAMESPACE.retry.15m": "O67NBo7nQYOQT/PaLqiH1A", "NAMESPACE.retry.30m": "Az2fVsO9TKa5XkalEsdPow", "NAMESPACE.retry.1h": "7dBtGz9BS5WIQ4GQ2Em3yQ", "NAMESPACE.retry.6h": "J7ATO3r8SYK3DflkNaaMZw", "NAMESPACE.retry.1d": "lONFdQ/yQLep6cmWDEG2gQ"},"copied_to":null}$row$);
INSERT INTO tarry_version SELECT * FROM json_populate_record(NULL::tarry_version, $row${"version_num":"1"}$row$);
SELECT setval('tarry_automations_id_seq', 1);
