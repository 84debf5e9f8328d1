CREATE TABLE intents (id INTEGER PRIMARY KEY, time REAL, who TEXT, intent TEXT, file_mode TEXT);
CREATE TABLE topologies (id INTEGER PRIMARY KEY, time REAL, circuits TEXT);
CREATE TABLE changes (
    id INTEGER PRIMARY KEY, who TEXT, reason TEXT, before TEXT, after TEXT, expected_gain REAL,
    state TEXT, detail TEXT, seconds REAL, measured_gain REAL, time REAL
);
INSERT INTO intents VALUES (1, 1700000000, 'someone at 127.0.0.1',
    '{"mode":"approve","frozen":false,"pinned":[["r0","r1"]],"forbidden":[],"drained":[]}', 'auto');
INSERT INTO changes VALUES
    (1, 'xweaver', 'hot', '[]', '[["r0", "r1"]]', 2.5, 'done', '', 0.5, 2.25, 1700000001);
INSERT INTO topologies VALUES (2, 1700000002, '[["r0", "r1"]]');
PRAGMA user_version = 1;
