//! Flags, enumerations and error numbers.

use std::ffi::c_int;

constants! { CONSTANTS, Always:
    // Capabilities and the flags of operations. Several calls give their own meaning to the top bits.
    u64 {
        FI_MSG = 1 << 1,
        FI_RMA = 1 << 2,
        FI_TAGGED = 1 << 3,
        FI_ATOMIC = 1 << 4,
        FI_MULTICAST = 1 << 5,
        FI_READ = 1 << 8,
        FI_WRITE = 1 << 9,
        FI_RECV = 1 << 10,
        FI_SEND = 1 << 11,
        FI_REMOTE_READ = 1 << 12,
        FI_REMOTE_WRITE = 1 << 13,
        FI_MULTI_RECV = 1 << 16,
        FI_REMOTE_CQ_DATA = 1 << 17,
        FI_MORE = 1 << 18,
        FI_PEEK = 1 << 19,
        FI_TRIGGER = 1 << 20,
        FI_FENCE = 1 << 21,
        FI_COMPLETION = 1 << 24,
        FI_EVENT = 1 << 24,
        FI_INJECT = 1 << 25,
        FI_INJECT_COMPLETE = 1 << 26,
        FI_TRANSMIT_COMPLETE = 1 << 27,
        FI_DELIVERY_COMPLETE = 1 << 28,
        FI_AFFINITY = 1 << 29,
        FI_COMMIT_COMPLETE = 1 << 30,
        FI_MATCH_COMPLETE = 1 << 31,
        FI_AV_USER_ID = 1 << 41,
        FI_SOURCE_ERR = 1 << 50,
        FI_LOCAL_COMM = 1 << 51,
        FI_REMOTE_COMM = 1 << 52,
        FI_SHARED_AV = 1 << 53,
        FI_NUMERICHOST = 1 << 55,
        FI_RMA_EVENT = 1 << 56,
        FI_SOURCE = 1 << 57,
        FI_NAMED_RX_CTX = 1 << 58,
        FI_DIRECTED_RECV = 1 << 59,
        FI_DISCARD = 1 << 58,
        FI_CLAIM = 1 << 59,
        FI_SYNC_ERR = 1 << 58,
        FI_SYMMETRIC = 1 << 59,
        FI_FETCH_ATOMIC = 1 << 58,
        FI_COMPARE_ATOMIC = 1 << 59,
        FI_SELECTIVE_COMPLETION = 1 << 59,
    }
    u64 {
        FI_ORDER_RAR = 1 << 0,
        FI_ORDER_RAW = 1 << 1,
        FI_ORDER_RAS = 1 << 2,
        FI_ORDER_WAR = 1 << 3,
        FI_ORDER_WAW = 1 << 4,
        FI_ORDER_WAS = 1 << 5,
        FI_ORDER_SAW = 1 << 7,
        FI_ORDER_SAS = 1 << 8,
        FI_ORDER_RMA_RAR = 1 << 32,
        FI_ORDER_RMA_RAW = 1 << 33,
        FI_ORDER_RMA_WAR = 1 << 34,
        FI_ORDER_RMA_WAW = 1 << 35,
        FI_ORDER_ATOMIC_RAR = 1 << 36,
        FI_ORDER_ATOMIC_RAW = 1 << 37,
        FI_ORDER_ATOMIC_WAR = 1 << 38,
        FI_ORDER_ATOMIC_WAW = 1 << 39,
    }
    u64 { FI_ADDR_UNSPEC = u64::MAX, FI_ADDR_NOTAVAIL = u64::MAX }
    usize { FI_SHARED_CONTEXT = usize::MAX }
    u32 { FI_FORMAT_UNSPEC = 0, FI_SOCKADDR = 1, FI_SOCKADDR_IN = 2, FI_SOCKADDR_IN6 = 3 }
    u32 { FI_AV_UNSPEC = 0, FI_AV_TABLE = 2 }
    c_int { FI_MR_BASIC = 1, FI_MR_SCALABLE = 2, FI_MR_VIRT_ADDR = 1 << 4, FI_MR_PROV_KEY = 1 << 6 }
    u32 { FI_PROGRESS_AUTO = 1, FI_PROGRESS_MANUAL = 2 }
    u32 { FI_THREAD_SAFE = 1, FI_THREAD_DOMAIN = 3, FI_THREAD_ENDPOINT = 5 }
    u32 { FI_RM_ENABLED = 2 }
    u32 { FI_PROTO_SOCK_TCP = 6, FI_PROTO_XNET = 25 }
    u32 { FI_EP_UNSPEC = 0, FI_EP_MSG = 1, FI_EP_DGRAM = 2, FI_EP_RDM = 3 }
    usize {
        FI_CLASS_FABRIC = 1,
        FI_CLASS_DOMAIN = 2,
        FI_CLASS_EP = 3,
        FI_CLASS_SEP = 4,
        FI_CLASS_RX_CTX = 5,
        FI_CLASS_SRX_CTX = 6,
        FI_CLASS_TX_CTX = 7,
        FI_CLASS_STX_CTX = 8,
        FI_CLASS_PEP = 9,
        FI_CLASS_AV = 11,
        FI_CLASS_MR = 12,
        FI_CLASS_EQ = 13,
        FI_CLASS_CQ = 14,
        FI_CLASS_CNTR = 15,
        FI_CLASS_WAIT = 16,
        FI_CLASS_POLL = 17,
        FI_CLASS_CONNREQ = 18,
    }
    // The commands of `fi_control`.
    c_int {
        FI_GETOPSFLAG = 2,
        FI_SETOPSFLAG = 3,
        FI_ALIAS = 4,
        FI_GETWAIT = 5,
        FI_ENABLE = 6,
        FI_BACKLOG = 7,
        FI_QUEUE_WORK = 11,
        FI_CANCEL_WORK = 12,
        FI_FLUSH_WORK = 13,
        FI_GETWAITOBJ = 16,
    }
    c_int { FI_OPT_ENDPOINT = 0, FI_OPT_MIN_MULTI_RECV = 0, FI_OPT_CM_DATA_SIZE = 1 }
    u32 { FI_WAIT_NONE = 0, FI_WAIT_UNSPEC = 1, FI_WAIT_SET = 2, FI_WAIT_FD = 3, FI_WAIT_MUTEX_COND = 4 }
    u32 { FI_WAIT_YIELD = 5, FI_WAIT_POLLFD = 6 }
    u32 { FI_CONNREQ = 1, FI_CONNECTED = 2, FI_SHUTDOWN = 3, FI_AV_COMPLETE = 5 }
    u32 {
        FI_CQ_FORMAT_UNSPEC = 0,
        FI_CQ_FORMAT_CONTEXT = 1,
        FI_CQ_FORMAT_MSG = 2,
        FI_CQ_FORMAT_DATA = 3,
        FI_CQ_FORMAT_TAGGED = 4,
    }
    u32 { FI_CQ_COND_THRESHOLD = 1, FI_CNTR_EVENTS_COMP = 0, FI_TRIGGER_THRESHOLD = 0 }
    u32 {
        FI_OP_RECV = 0,
        FI_OP_SEND = 1,
        FI_OP_TRECV = 2,
        FI_OP_TSEND = 3,
        FI_OP_READ = 4,
        FI_OP_WRITE = 5,
        FI_OP_ATOMIC = 6,
        FI_OP_FETCH_ATOMIC = 7,
        FI_OP_COMPARE_ATOMIC = 8,
        FI_OP_CNTR_SET = 9,
        FI_OP_CNTR_ADD = 10,
    }
    u32 { FI_TYPE_CAPS = 2, FI_TYPE_OP_FLAGS = 3, FI_TYPE_MSG_ORDER = 13 }
    u32 { FI_PARAM_STRING = 0, FI_LOG_CORE = 0, FI_LOG_WARN = 0, FI_LOG_INFO = 2, FI_LOG_DEBUG = 3 }
    c_int {
        FI_EACCES = libc::EACCES,
        FI_EADDRINUSE = libc::EADDRINUSE,
        FI_EADDRNOTAVAIL = libc::EADDRNOTAVAIL,
        FI_EAGAIN = libc::EAGAIN,
        FI_EBUSY = libc::EBUSY,
        FI_ECANCELED = libc::ECANCELED,
        FI_ECONNREFUSED = libc::ECONNREFUSED,
        FI_ECONNRESET = libc::ECONNRESET,
        FI_EHOSTUNREACH = libc::EHOSTUNREACH,
        FI_EINVAL = libc::EINVAL,
        FI_EIO = libc::EIO,
        FI_EKEYREJECTED = libc::EKEYREJECTED,
        FI_EMSGSIZE = libc::EMSGSIZE,
        FI_ENODATA = libc::ENODATA,
        FI_ENOENT = libc::ENOENT,
        FI_ENOMEM = libc::ENOMEM,
        FI_ENOMSG = libc::ENOMSG,
        FI_ENOPROTOOPT = libc::ENOPROTOOPT,
        FI_ENOSYS = libc::ENOSYS,
        FI_ENOTCONN = libc::ENOTCONN,
        FI_EOPNOTSUPP = libc::EOPNOTSUPP,
        FI_ESHUTDOWN = libc::ESHUTDOWN,
        FI_ETIMEDOUT = libc::ETIMEDOUT,
        FI_EOTHER = 256,
        FI_ETOOSMALL = 257,
        FI_EOPBADSTATE = 258,
        FI_EAVAIL = 259,
        FI_EBADFLAGS = 260,
        FI_ENOEQ = 261,
        FI_ENOCQ = 263,
        FI_ETRUNC = 265,
        FI_ENOKEY = 266,
        FI_ENOAV = 267,
    }
}

constants! { LATER_CONSTANTS, SinceVersion2:
    u32 { FI_SOCKADDR_IP = 17, FI_PROGRESS_CONTROL_UNIFIED = 3 }
    c_int {
        FI_OPT_MAX_MSG_SIZE = 12,
        FI_OPT_MAX_TAGGED_SIZE = 13,
        FI_OPT_MAX_RMA_SIZE = 14,
        FI_OPT_MAX_ATOMIC_SIZE = 15,
        FI_OPT_INJECT_MSG_SIZE = 16,
        FI_OPT_INJECT_TAGGED_SIZE = 17,
        FI_OPT_INJECT_RMA_SIZE = 18,
        FI_OPT_INJECT_ATOMIC_SIZE = 19,
    }
}
