//! The few calls that we make into the libfabric that loaded us.
//!
//! They are looked up at run time: linking would tie the file to one version's symbols.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::OnceLock;

use crate::abi::*;
use crate::provider::{owner_of_settings, provider};

pub struct Libfabric {
    pub version: extern "C" fn() -> u32,
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    tostr_r: unsafe extern "C" fn(*mut u8, usize, *const u64, u32) -> *mut u8,
    param_define: unsafe extern "C" fn(*const fi_provider, *const c_char, u32, *const c_char, ...) -> c_int,
    log_enabled: unsafe extern "C" fn(*const fi_provider, u32, u32) -> c_int,
    log: unsafe extern "C" fn(*const fi_provider, u32, u32, *const c_char, c_int, *const c_char, ...),
}

/// The running libfabric, unless its symbols cannot be found.
pub fn libfabric() -> Option<&'static Libfabric> {
    static FOUND: OnceLock<Option<Libfabric>> = OnceLock::new();
    FOUND.get_or_init(Libfabric::find).as_ref()
}

/// # Safety
/// `F` is the type of the function called `name`.
unsafe fn symbol<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: `library` is open or `RTLD_DEFAULT`, and the caller vouches for the type.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

impl Libfabric {
    fn find() -> Option<Self> {
        // SAFETY: the types are those of the headers. Open MPI loads libfabric privately, so it is asked
        // for by name. If it was linked statically the handle is null, which means the global scope.
        unsafe {
            let library = libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
            Some(Self {
                version: symbol(library, c"fi_version")?,
                dupinfo: symbol(library, c"fi_dupinfo")?,
                freeinfo: symbol(library, c"fi_freeinfo")?,
                tostr_r: symbol(library, c"fi_tostr_r")?,
                param_define: symbol(library, c"fi_param_define")?,
                log_enabled: symbol(library, c"fi_log_enabled")?,
                log: symbol(library, c"fi_log")?,
            })
        }
    }

    /// The names of `bits`, whose `kind` is an `FI_TYPE_` of 64 flags.
    pub fn names_of(&self, bits: u64, kind: u32) -> String {
        let mut text = [0; 1024];
        // SAFETY: the buffer has that length, and the value is of that kind.
        unsafe { (self.tostr_r)(text.as_mut_ptr(), text.len(), &bits, kind) };
        CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Lists the environment variable `name` in `fi_info -e`.
    pub fn define_setting(&self, name: &str, help: &str) {
        let short = c_string(name.trim_start_matches("FI_RINGFAB_").to_lowercase());
        let (owner, help) = (owner_of_settings(), c_string(help));
        // SAFETY: the format takes one string, and libfabric copies both.
        unsafe { (self.param_define)(owner, short.as_ptr(), FI_PARAM_STRING, c"%s".as_ptr(), help.as_ptr()) };
    }

    /// Sends ringfab's log to libfabric's, so that `FI_LOG_LEVEL` governs it.
    pub fn adopt_log(&'static self) {
        let most = log::Level::iter().take_while(|&level| self.logs(level)).last();
        if log::set_logger(self).is_ok() {
            log::set_max_level(most.map_or(log::LevelFilter::Off, |level| level.to_level_filter()));
        }
    }

    fn logs(&self, level: log::Level) -> bool {
        // SAFETY: the provider is a static.
        unsafe { (self.log_enabled)(provider(), ofi_level(level), FI_LOG_CORE) != 0 }
    }
}

fn ofi_level(level: log::Level) -> u32 {
    match level {
        log::Level::Error | log::Level::Warn => FI_LOG_WARN,
        log::Level::Info => FI_LOG_INFO,
        log::Level::Debug | log::Level::Trace => FI_LOG_DEBUG,
    }
}

pub fn c_string(text: impl AsRef<str>) -> CString {
    CString::new(text.as_ref().replace('\0', " ")).unwrap_or_default()
}

impl log::Log for Libfabric {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        self.logs(metadata.level())
    }

    fn log(&self, record: &log::Record<'_>) {
        let (place, text) = (c_string(record.target()), c_string(record.args().to_string()));
        let (level, line) = (ofi_level(record.level()), record.line().unwrap_or(0) as c_int);
        // SAFETY: the format takes one string.
        unsafe { (self.log)(provider(), level, FI_LOG_CORE, place.as_ptr(), line, c"%s\n".as_ptr(), text.as_ptr()) };
    }

    fn flush(&self) {}
}
