-- A Wireshark dissector for Quorate's plaintext connections: wireshark -X lua_script:spec/quorate.lua

-- Generated from here to the line of dashes. Rewrite it with: UPDATE_DOCS=1 cargo test --test spec
local aliases = {
  NodeId = "token",
  Term = "uint",
  Revision = "uint",
  LeaseId = "uint",
  IndexId = "uint",
  AllocationId = "token",
  Version = "uint",
}
local records = {
  Greeting = {"protocol", "Versions", "cluster_name", "optional text", "cluster_uuid", "optional Uuid", "server", "optional Peer", "uptime", "optional micros"},
  Versions = {"oldest", "uint32", "newest", "uint32"},
  Uuid = {"high", "token", "low", "token"},
  Peer = {"id", "NodeId", "incarnation", "token", "name", "text", "roles", "Roles", "address", "address"},
  Roles = {"master", "bool", "voting_only", "bool", "data", "bool"},
  Welcome = {"protocol", "uint32", "cluster_name", "text", "server", "Peer", "term", "Term", "cluster_uuid", "optional Uuid", "master", "optional Peer"},
  Refusal = {"reason", "Reason", "detail", "text", "condition", "optional uint32", "found", "optional Revision"},
  Join = {"profile", "Profile", "lease", "micros", "secret", "token"},
  Profile = {"id", "NodeId", "incarnation", "token", "name", "text", "roles", "Roles", "attributes", "map from text to text", "ready", "bool", "host", "Host", "protocol", "Versions", "address", "optional address", "http_address", "optional address", "data_versions", "optional Versions"},
  Host = {"name", "text", "os", "text", "arch", "text", "cpus", "uint32", "memory", "uint", "addresses", "list of text", "pid", "uint32"},
  Request = {"id", "uint", "timeout", "micros", "operation", "Operation", "sender", "optional Sender"},
  Transaction = {"conditions", "list of Condition", "writes", "list of Write"},
  Credential = {"lease", "LeaseId", "secret", "token"},
  Report = {"gauges", "map from text to float"},
  SettingChange = {"transient", "bool", "key", "text", "value", "optional text"},
  CopySelector = {"index", "text", "shard", "uint32", "primary", "bool", "node", "optional text"},
  Reroute = {"commands", "list of RerouteCommand", "dry_run", "bool", "explain", "bool", "retry_failed", "bool"},
  RerouteCommand = {"index", "text", "shard", "uint32", "node", "text", "action", "RerouteAction"},
  CopyReport = {"shard", "ShardId", "holder", "Holder", "event", "CopyEvent"},
  ShardId = {"index", "IndexId", "number", "uint32"},
  Holder = {"node", "NodeId", "lease", "LeaseId", "allocation", "AllocationId", "since", "Revision"},
  Sender = {"credential", "Credential", "number", "uint", "lowest_open", "uint", "retry", "bool"},
  Entry = {"value", "bytes", "revision", "Revision", "lease", "optional LeaseId"},
  Status = {"server", "Peer", "cluster_name", "text", "term", "Term", "state", "Stamp", "figures", "map from text to uint", "cluster_uuid", "optional Uuid", "master", "optional Peer", "reason", "optional text"},
  Stamp = {"position", "Position", "revision", "Revision", "hash", "token"},
  Position = {"term", "Term", "version", "Version"},
  PendingTask = {"order", "uint", "priority", "Priority", "source", "text", "waited", "micros"},
  Explanation = {"index", "Index", "shard", "Shard", "position", "uint32", "outlook", "Outlook", "summary", "text", "servers", "list of ServerDecision", "rebalance", "Decision", "current", "optional ServerDecision", "remaining", "optional micros"},
  Index = {"id", "IndexId", "name", "text", "uuid", "Uuid", "created", "uint", "shards", "uint32", "settings", "map from text to text", "data_version", "optional uint32"},
  Shard = {"id", "ShardId", "term", "uint", "copies", "list of ShardCopy", "in_sync", "map from AllocationId to NodeId"},
  Vacancy = {"cause", "VacancyCause", "since", "Revision", "at", "uint", "failures", "uint32", "delayed", "bool", "refused", "bool", "node", "optional NodeId", "detail", "optional text"},
  ServerDecision = {"node", "NodeId", "name", "text", "answer", "Answer", "rank", "uint32", "evens_out", "bool", "decisions", "list of Decision"},
  Decision = {"rule", "text", "answer", "Answer", "why", "text"},
  Rerouted = {"decisions", "list of list of Decision", "shards", "list of Shard"},
  Subscription = {"id", "uint", "topics", "list of Topic", "window", "uint", "fresh", "bool", "once", "bool", "after", "optional Revision"},
  Update = {"id", "uint", "reset", "bool", "changes", "list of Change", "cost", "uint", "live", "bool", "reached", "optional Stamp"},
  Member = {"profile", "Profile", "order", "Revision", "lease", "LeaseId", "active", "bool", "reachable", "bool"},
  Voters = {"committed", "list of NodeId", "accepted", "list of NodeId"},
  Absentee = {"peer", "Peer", "expected", "bool"},
  Identity = {"name", "text", "uuid", "Uuid", "predecessors", "list of Uuid"},
  Lease = {"id", "LeaseId", "secret", "token", "length", "micros", "revoked", "bool", "member", "optional NodeId", "mark", "optional Revision"},
  Claim = {"lock", "text", "ticket", "Revision", "lease", "LeaseId", "token", "uint", "value", "bytes", "fence", "optional Revision"},
  CustomEvent = {"topic", "text", "payload", "bytes", "sender", "text"},
  ShardEdit = {"id", "ShardId", "term", "uint", "count", "uint32", "copies", "list of uint32 then ShardCopy", "in_sync", "list of AllocationId then optional NodeId", "former", "list of LeaseId"},
  Task = {"name", "text", "kind", "text", "created", "Revision", "parameters", "bytes", "progress", "bytes", "removed", "bool", "owner", "optional TaskOwner"},
  TaskOwner = {"node", "NodeId", "lease", "LeaseId", "fence", "Revision", "releasing", "bool"},
  Standing = {"term", "Term", "accepted", "Position", "ready", "bool", "warm", "bool", "candidacy", "Candidacy", "initial_nodes", "list of text", "peers", "list of address", "master", "optional Peer"},
  Diff = {"base", "Position", "base_revision", "Revision", "result", "Stamp", "body", "bytes"},
  Renewal = {"credential", "Credential", "report", "optional Report"},
}
local unions = {
  Message = {
    [1] = {"HandshakeRequest", {"request", "Greeting"}},
    [2] = {"HandshakeResponse", {"response", "Welcome"}},
    [3] = {"Refused", {"refusal", "Refusal"}},
    [4] = {"JoinRequest", {"join", "Join"}},
    [5] = {"JoinReceipt", {"refusal", "optional Refusal"}},
    [6] = {"NodeAdded", {"order", "Revision", "lease", "LeaseId"}},
    [7] = {"NodeAddFinished", {"revision", "Revision"}},
    [8] = {"Request", {"request", "Request"}},
    [9] = {"Response", {"id", "uint", "outcome", "Outcome"}},
    [10] = {"Subscribe", {"subscription", "Subscription"}},
    [11] = {"Update", {"update", "Update"}},
    [12] = {"Credit", {"id", "uint", "cost", "uint"}},
    [13] = {"Unsubscribe", {"id", "uint"}},
    [14] = {"SubscriptionRefused", {"id", "uint", "refusal", "Refusal"}},
    [15] = {"Progress", {"state", "Stamp"}},
    [16] = {"Ping", {}},
    [17] = {"Pong", {}},
    [18] = {"MasterNotice", {"term", "Term", "master", "optional Peer"}},
    [19] = {"GoAway", {}},
    [32] = {"Probe", {"standing", "Standing"}},
    [33] = {"ProbeAnswer", {"standing", "Standing"}},
    [34] = {"VoteRequest", {"term", "Term"}},
    [35] = {"Vote", {"term", "Term", "accepted", "Position"}},
    [36] = {"Lead", {"term", "Term"}},
    [37] = {"Follow", {"term", "Term", "voted", "bool", "accepted", "Position", "base", "Position", "cluster", "Uuid"}},
    [38] = {"Heartbeat", {"term", "Term", "round", "uint", "committed", "Position", "round_trip", "micros"}},
    [39] = {"HeartbeatAck", {"term", "Term", "round", "uint", "storing", "bool"}},
    [40] = {"Publish", {"diffs", "list of Diff", "committed", "Position"}},
    [41] = {"Accepted", {"position", "Position"}},
    [42] = {"Commit", {"position", "Position"}},
    [43] = {"SnapshotChunk", {"state", "Stamp", "index", "uint", "body", "bytes"}},
    [44] = {"SnapshotAck", {"index", "uint"}},
    [45] = {"Handover", {"successor", "optional NodeId"}},
    [46] = {"Confirm", {"id", "uint", "renewals", "list of Renewal", "lost", "list of LeaseId", "reads", "optional uint32"}},
    [47] = {"Confirmed", {"id", "uint", "revision", "Revision", "outcomes", "list of Outcome"}},
    [48] = {"Forward", {"access", "Access", "request", "Request"}},
    [49] = {"ValidateJoin", {"cluster_uuid", "Uuid", "protocol", "uint32", "servers", "list of Member"}},
    [50] = {"ValidateJoinAnswer", {"refusal", "optional Refusal"}},
    [51] = {"Hurry", {"length", "micros"}},
  },
  Reason = {
    [1] = {"NoMaster", {}},
    [2] = {"Busy", {}},
    [3] = {"ConditionFailed", {}},
    [4] = {"TooLarge", {}},
    [5] = {"Invalid", {}},
    [6] = {"UnknownLease", {}},
    [7] = {"FutureRevision", {}},
    [8] = {"LockHeld", {}},
    [9] = {"Forbidden", {}},
    [10] = {"Blocked", {}},
    [11] = {"WrongCluster", {}},
    [12] = {"WrongVersion", {}},
    [13] = {"DuplicateId", {}},
    [14] = {"Rejected", {}},
    [15] = {"NotFound", {}},
    [16] = {"Exists", {}},
    [17] = {"SenderExpired", {}},
  },
  Operation = {
    [1] = {"Get", {"key", "text", "local", "bool"}},
    [2] = {"Transact", {"transaction", "Transaction"}},
    [3] = {"DeletePrefix", {"prefix", "text"}},
    [4] = {"Join", {"join", "Join"}},
    [5] = {"Leave", {"credential", "Credential"}},
    [6] = {"TakeLease", {"length", "micros", "secret", "token"}},
    [7] = {"Renew", {"credential", "Credential", "report", "optional Report"}},
    [8] = {"Revoke", {"lease", "LeaseId"}},
    [9] = {"Describe", {"set", "map from text to text", "remove", "list of text", "ready", "optional bool"}},
    [10] = {"Send", {"topic", "text", "payload", "bytes"}},
    [11] = {"Claim", {"credential", "Credential", "lock", "text", "token", "uint", "value", "bytes", "wait", "bool"}},
    [12] = {"Release", {"credential", "Credential", "lock", "text", "token", "uint"}},
    [13] = {"Status", {}},
    [14] = {"Reports", {}},
    [15] = {"PendingTasks", {}},
    [16] = {"Configure", {"changes", "list of SettingChange"}},
    [17] = {"Exclude", {"nodes", "list of text"}},
    [18] = {"ClearExclusions", {}},
    [19] = {"Placement", {"request", "PlacementRequest"}},
  },
  Condition = {
    [1] = {"Revision", {"key", "text", "revision", "Revision"}},
    [2] = {"Value", {"key", "text", "value", "bytes"}},
    [3] = {"Fence", {"lock", "text", "fence", "Revision"}},
  },
  Write = {
    [1] = {"Put", {"key", "text", "value", "bytes", "lease", "optional LeaseId"}},
    [2] = {"Delete", {"key", "text"}},
    [3] = {"DeletePrefix", {"prefix", "text"}},
  },
  PlacementRequest = {
    [1] = {"DeleteIndex", {"name", "text"}},
    [2] = {"CreateIndex", {"name", "text", "settings", "list of text then optional text", "created", "uint"}},
    [3] = {"ConfigureIndex", {"name", "text", "settings", "list of text then optional text"}},
    [4] = {"Explain", {"which", "optional CopySelector"}},
    [5] = {"Reroute", {"request", "Reroute"}},
    [6] = {"Drain", {"node", "text", "drained", "bool"}},
    [7] = {"Report", {"report", "CopyReport"}},
    [8] = {"MarkStale", {"shard", "ShardId", "term", "uint", "copy", "AllocationId", "detail", "text"}},
    [9] = {"Found", {"copies", "list of ShardId then AllocationId"}},
    [10] = {"CreateTask", {"name", "text", "kind", "text", "parameters", "bytes"}},
    [11] = {"RemoveTask", {"name", "text"}},
    [12] = {"Work", {"kind", "text", "present", "bool"}},
    [13] = {"SaveTask", {"name", "text", "fence", "Revision", "progress", "bytes"}},
    [14] = {"FinishTask", {"name", "text", "fence", "Revision"}},
    [15] = {"ReleaseTask", {"name", "text", "fence", "Revision"}},
  },
  RerouteAction = {
    [1] = {"Move", {"to", "text"}},
    [2] = {"Cancel", {"allow_primary", "bool"}},
    [3] = {"AllocateReplica", {}},
    [4] = {"AllocateStalePrimary", {"accept_data_loss", "bool"}},
    [5] = {"AllocateEmptyPrimary", {"accept_data_loss", "bool"}},
  },
  CopyEvent = {
    [1] = {"Started", {}},
    [2] = {"Failed", {"detail", "text"}},
    [3] = {"Released", {"term", "uint"}},
  },
  Outcome = {
    [1] = {"Verdict", {"verdict", "Verdict"}},
    [2] = {"Unknown", {}},
    [3] = {"Entry", {"revision", "Revision", "entry", "optional Entry"}},
    [4] = {"Renewed", {"length", "micros"}},
    [5] = {"Status", {"status", "Status"}},
    [6] = {"Reports", {"reports", "map from NodeId to Report"}},
    [7] = {"Tasks", {"tasks", "list of PendingTask"}},
    [8] = {"Placement", {"answer", "PlacementAnswer"}},
  },
  Verdict = {
    [1] = {"Committed", {"revision", "Revision", "deleted", "uint", "more", "bool"}},
    [2] = {"Refused", {"refusal", "Refusal"}},
  },
  Priority = {
    [1] = {"Immediate", {}},
    [2] = {"Urgent", {}},
    [3] = {"High", {}},
    [4] = {"Normal", {}},
    [5] = {"Low", {}},
  },
  PlacementAnswer = {
    [1] = {"Explanation", {"explanation", "Explanation"}},
    [2] = {"Rerouted", {"result", "Rerouted"}},
  },
  ShardCopy = {
    [1] = {"Unassigned", {"vacancy", "Vacancy"}},
    [2] = {"Initializing", {"holder", "Holder", "recovery", "Recovery", "vacancy", "Vacancy"}},
    [3] = {"Started", {"holder", "Holder"}},
    [4] = {"Relocating", {"holder", "Holder", "target", "Holder"}},
    [5] = {"Releasing", {"holder", "Holder", "target", "optional Holder"}},
  },
  VacancyCause = {
    [1] = {"IndexCreated", {}},
    [2] = {"ReplicaAdded", {}},
    [3] = {"NodeLeft", {}},
    [4] = {"Failed", {}},
    [5] = {"Stale", {}},
    [6] = {"PrimaryChanged", {}},
    [7] = {"Cancelled", {}},
  },
  Recovery = {
    [1] = {"Empty", {}},
    [2] = {"Existing", {}},
    [3] = {"Stale", {}},
    [4] = {"Peer", {}},
  },
  Outlook = {
    [1] = {"Assigned", {}},
    [2] = {"Ready", {}},
    [3] = {"Throttled", {}},
    [4] = {"Delayed", {}},
    [5] = {"BackingOff", {}},
    [6] = {"Refused", {}},
    [7] = {"NoInSyncCopy", {}},
  },
  Answer = {
    [1] = {"Yes", {}},
    [2] = {"Throttle", {}},
    [3] = {"No", {}},
  },
  Topic = {
    [1] = {"Keys", {"prefix", "text"}},
    [2] = {"Servers", {}},
    [3] = {"Clients", {}},
    [4] = {"Events", {}},
    [5] = {"Lease", {"id", "LeaseId"}},
    [6] = {"Lock", {"name", "text"}},
    [7] = {"Locks", {}},
    [8] = {"Routing", {}},
    [9] = {"Everything", {}},
  },
  Change = {
    [1] = {"Begin", {"revision", "Revision"}},
    [2] = {"Put", {"key", "text", "entry", "Entry"}},
    [3] = {"Delete", {"key", "text"}},
    [4] = {"Member", {"member", "Member"}},
    [5] = {"MemberRemoved", {"id", "NodeId", "server", "bool"}},
    [6] = {"Master", {"id", "NodeId"}},
    [7] = {"Voters", {"voters", "Voters"}},
    [8] = {"Absent", {"id", "NodeId", "absentee", "optional Absentee"}},
    [9] = {"Exclusion", {"node", "text", "excluded", "bool"}},
    [10] = {"Identity", {"identity", "Identity"}},
    [11] = {"Protocol", {"version", "uint32"}},
    [12] = {"Setting", {"transient", "bool", "key", "text", "value", "optional text"}},
    [13] = {"Lease", {"lease", "Lease"}},
    [14] = {"LeaseEnded", {"id", "LeaseId"}},
    [15] = {"Claim", {"claim", "Claim"}},
    [16] = {"ClaimRemoved", {"lock", "text", "ticket", "Revision", "lease", "LeaseId"}},
    [17] = {"Event", {"event", "CustomEvent"}},
    [18] = {"Remember", {"lease", "LeaseId", "number", "uint", "verdict", "Verdict"}},
    [19] = {"Forget", {"lease", "LeaseId", "below", "uint"}},
    [20] = {"Routing", {"change", "RoutingChange"}},
  },
  RoutingChange = {
    [1] = {"IndexRemoved", {"id", "IndexId", "former", "list of LeaseId"}},
    [2] = {"Index", {"index", "Index"}},
    [3] = {"Shard", {"edit", "ShardEdit"}},
    [4] = {"Task", {"task", "Task", "former", "optional LeaseId"}},
    [5] = {"TaskProgress", {"name", "text", "progress", "bytes", "owner", "LeaseId"}},
    [6] = {"TaskRemoved", {"name", "text", "former", "optional LeaseId"}},
    [7] = {"Worker", {"lease", "LeaseId", "kind", "text", "present", "bool"}},
  },
  Candidacy = {
    [1] = {"Unable", {}},
    [2] = {"Reserve", {}},
    [3] = {"Keen", {}},
  },
  Access = {
    [1] = {"Read", {}},
    [2] = {"Write", {}},
    [3] = {"Admin", {}},
    [4] = {"Node", {}},
  },
}
--------

local HELLO = "\0\0\x47\x47"
local HEADER = 8
local LARGEST_BODY = 96 * 1024 * 1024

local quorate = Proto("quorate", "Quorate")
local tcp_stream = Field.new("tcp.stream")
local damaged = ProtoExpert.new("quorate.damaged", "Damaged frame", expert.group.MALFORMED, expert.severity.ERROR)
quorate.experts = { damaged }

local fields = {
  hello = ProtoField.bytes("quorate.hello", "Hello"),
  length = ProtoField.uint32("quorate.length", "Length"),
  checksum = ProtoField.uint32("quorate.checksum", "CRC-32", base.HEX),
}

local function read_uint(cursor)
  local value = UInt64(0)
  for shift = 0, 63, 7 do
    local byte = cursor:take(1):uint()
    value = value:bor(UInt64(byte % 128):lshift(shift))
    if byte < 128 then return value end
  end
  error("a number is longer than 64 bits", 0)
end

local function read_sized(cursor)
  return cursor:take(read_uint(cursor):tonumber())
end

local function read_text(cursor)
  return read_sized(cursor):string(ENC_UTF_8)
end

-- How each primitive is shown, and how it is read.
local primitives = {
  uint = { ProtoField.uint64, read_uint },
  uint32 = { ProtoField.uint64, read_uint },
  micros = { ProtoField.uint64, read_uint },
  bool = { ProtoField.bool, function(cursor) return cursor:take(1):uint() end },
  token = { ProtoField.string, function(cursor) return cursor:take(8):bytes():tohex(true) end },
  float = { ProtoField.double, function(cursor) return cursor:take(8):float() end },
  bytes = { ProtoField.bytes, read_sized },
  text = { ProtoField.string, read_text },
  address = { ProtoField.string, read_text },
}

-- These hold changes, one after another.
local change_lists = { ["Diff.body"] = true, ["Message.SnapshotChunk.body"] = true }

local Cursor = {}
Cursor.__index = Cursor

function Cursor.over(tvb, from, to)
  return setmetatable({ tvb = tvb, at = from, limit = to }, Cursor)
end

function Cursor:take(count)
  if count > self.limit - self.at then error("the bytes end too soon", 0) end
  self.at = self.at + count
  return self:since(self.at - count)
end

function Cursor:since(start)
  -- Wireshark refuses an empty range at the very end of a buffer.
  return self.tvb(math.min(start, self.tvb:len() - 1), self.at - start)
end

-- Takes bytes behind their length, as a cursor of their own.
function Cursor:inside()
  local length = read_sized(self):len()
  return Cursor.over(self.tvb, self.at - length, self.at)
end

-- Each named type's reader. A reader takes a cursor, the tree to add to, and a label.
local readers = {}

-- Adds a branch that spans whatever `fill` reads into it.
local function branch(cursor, tree, label, fill)
  local start = cursor.at
  local item = tree:add(cursor:since(start), label)
  local result = fill(item)
  item:set_len(cursor.at - start)
  return result
end

-- Makes the reader of one field, and registers the filter name `quorate.PATH` for its primitives.
local function reader(type_name, path)
  type_name = aliases[type_name] or type_name
  local optional = type_name:match("^optional (.*)")
  local key, value = type_name:match("^map from (.-) to (.*)")
  local listed = key and key .. " then " .. value or type_name:match("^list of (.*)")
  local first, second = type_name:match("^(.-) then (.*)")
  if change_lists[path] then
    return function(cursor, tree, label)
      branch(cursor, tree, label, function(item)
        local changes = cursor:inside()
        while changes.at < changes.limit do readers.Change(changes, item, "change") end
      end)
    end
  elseif optional then
    local read = reader(optional, path)
    return function(cursor, tree, label)
      if cursor.at < cursor.limit and cursor:take(1):uint() ~= 0 then read(cursor, tree, label) end
    end
  elseif listed then
    local read = reader(listed, path)
    return function(cursor, tree, label)
      branch(cursor, tree, label, function(item)
        for index = 1, read_uint(cursor):tonumber() do read(cursor, item, tostring(index - 1)) end
      end)
    end
  elseif first then
    local read_first, read_second = reader(first, path .. ".key"), reader(second, path .. ".value")
    return function(cursor, tree)
      read_first(cursor, tree, "key")
      read_second(cursor, tree, "value")
    end
  elseif primitives[type_name] then
    local declare, read = table.unpack(primitives[type_name])
    fields[path] = declare("quorate." .. path, path:match("[^.]*$"))
    local field = fields[path]
    return function(cursor, tree)
      local start = cursor.at
      local found = read(cursor)
      if type_name == "bytes" then tree:add(field, found) else tree:add(field, cursor:since(start), found) end
    end
  end
  return function(cursor, tree, label) readers[type_name](cursor, tree, label) end
end

-- `layout` has each field's name and then its type. Unknown fields at the end are skipped.
local function record_reader(owner, layout)
  local reads = {}
  for at = 1, #layout, 2 do
    table.insert(reads, { layout[at], reader(layout[at + 1], owner .. "." .. layout[at]) })
  end
  return function(cursor, tree)
    local inside = cursor:inside()
    for _, field in ipairs(reads) do field[2](inside, tree, field[1]) end
  end
end

for name, layout in pairs(records) do
  local read = record_reader(name, layout)
  readers[name] = function(cursor, tree, label)
    branch(cursor, tree, label .. ": " .. name, function(item) read(cursor, item) end)
  end
end

for name, variants in pairs(unions) do
  local names, reads = {}, {}
  for tag, variant in pairs(variants) do
    names[tag], reads[tag] = variant[1], record_reader(name .. "." .. variant[1], variant[2])
  end
  local field = ProtoField.uint32("quorate." .. name, name, base.DEC, names)
  fields[name] = field
  readers[name] = function(cursor, tree, label)
    local start = cursor.at
    local tag = read_uint(cursor):tonumber()
    local variant = names[tag] or "Unknown"
    local item = tree:add(field, cursor:since(start), tag):set_text(label .. ": " .. variant)
    local read = reads[tag] or read_sized
    read(cursor, item)
    item:set_len(cursor.at - start)
    return variant
  end
end

quorate.fields = fields

local crc_table = {}
for byte = 0, 255 do
  local crc = byte
  for _ = 1, 8 do crc = bit.bxor(bit.rshift(crc, 1), bit.band(crc, 1) * 0xedb88320) end
  crc_table[byte] = crc
end

local function crc32(bytes)
  local crc = -1
  for at = 1, #bytes do crc = bit.bxor(bit.rshift(crc, 8), crc_table[bit.band(bit.bxor(crc, bytes:byte(at)), 255)]) end
  return bit.bnot(crc) % 2 ^ 32
end

local function dissect_frame(tvb, start, size, root)
  local tree = root:add(quorate, tvb(start, size))
  tree:add(fields.length, tvb(start, 4))
  tree:add(fields.checksum, tvb(start + 4, 4))
  local ok, result = pcall(function()
    if crc32(tvb:raw(start, size):sub(HEADER + 1)) ~= tvb(start + 4, 4):uint() then error("a wrong checksum", 0) end
    return readers.Message(Cursor.over(tvb, start + HEADER, start + size), tree, "message")
  end)
  if not ok then tree:add_proto_expert_info(damaged, result) end
  return ok and result or "Damaged"
end

-- For each direction, the packet that ends its first four bytes. Later, the hello's bytes are a frame's length.
local first_packets = {}

function quorate.init()
  first_packets = {}
end

local function is_hello(tvb, at, pinfo)
  local direction = tcp_stream().value .. " " .. tostring(pinfo.src) .. " " .. pinfo.src_port
  first_packets[direction] = first_packets[direction] or pinfo.number
  return at == 0 and first_packets[direction] == pinfo.number and tvb:raw(0, 4) == HELLO
end

function quorate.dissector(tvb, pinfo, root)
  pinfo.cols.protocol = "Quorate"
  pinfo.cols.info:clear()
  local at = 0
  while at < tvb:len() do
    local left, name = tvb:len() - at, "Hello"
    local size = (left < 4 or is_hello(tvb, at, pinfo)) and 4 or HEADER + tvb(at, 4):uint()
    if size > HEADER + LARGEST_BODY then
      root:add(quorate, tvb(at)):add_proto_expert_info(damaged, "not a frame; is this TLS?")
      break
    elseif left < size then
      pinfo.desegment_offset, pinfo.desegment_len = at, left < 4 and DESEGMENT_ONE_MORE_SEGMENT or size - left
      break
    elseif size == 4 then
      root:add(quorate, tvb(at, 4)):add(fields.hello, tvb(at, 4))
    else
      name = dissect_frame(tvb, at, size, root)
    end
    pinfo.cols.info:append(" " .. name)
    pinfo.cols.info:fence()
    at = at + size
  end
  return tvb:len()
end

DissectorTable.get("tcp.port"):add("4747-4751", quorate)
quorate:register_heuristic("tcp", function(tvb, pinfo, root)
  if tvb:len() < 4 or tvb:raw(0, 4) ~= HELLO then return false end
  pinfo.conversation = quorate
  quorate.dissector(tvb, pinfo, root)
  return true
end)
