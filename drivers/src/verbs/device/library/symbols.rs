//! The functions of libibverbs and libmlx5, found at run time so that building needs neither.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::io;
use std::sync::OnceLock;

use super::abi::{
    AsyncEvent, Channel, Context, Cq, CreateQp, CreateSrq, DeviceEntry, DeviceInfo, Mlx5CreateQp, Mlx5Objects,
    ModifyQp, Qp, Region,
};

fn loader_error() -> String {
    // SAFETY: the message, if there is one, is a C string that lasts until this thread's next call to the loader.
    unsafe { libc::dlerror().as_ref().map_or_else(String::new, |text| CStr::from_ptr(text).to_string_lossy().into()) }
}

macro_rules! library {
    ($name:ident = $file:literal { $($symbol:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        pub(super) struct $name {
            $(pub(super) $symbol: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $name {
            /// Loads the library once. It is never unloaded.
            pub(super) fn get() -> io::Result<&'static Self> {
                static LOADED: OnceLock<Result<$name, String>> = OnceLock::new();
                LOADED.get_or_init(Self::load).as_ref().map_err(|why| io::Error::new(io::ErrorKind::NotFound, &**why))
            }

            fn load() -> Result<Self, String> {
                // SAFETY: the names are C strings, and each symbol is a function of the declared type.
                unsafe {
                    let library = libc::dlopen($file.as_ptr(), libc::RTLD_NOW);
                    if library.is_null() {
                        return Err(loader_error());
                    }
                    Ok(Self {$(
                        $symbol: std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>>(
                            libc::dlsym(library, concat!(stringify!($symbol), "\0").as_ptr().cast()),
                        )
                        .ok_or_else(loader_error)?,
                    )*})
                }
            }
        }
    };
}

library!(Ibverbs = c"libibverbs.so.1" {
    ibv_fork_init() -> c_int;
    ibv_get_device_list(*mut c_int) -> *mut *mut DeviceEntry;
    ibv_free_device_list(*mut *mut DeviceEntry);
    ibv_open_device(*mut DeviceEntry) -> *mut Context;
    ibv_close_device(*mut Context) -> c_int;
    ibv_get_async_event(*mut Context, *mut AsyncEvent) -> c_int;
    ibv_ack_async_event(*mut AsyncEvent);
    ibv_query_device(*mut Context, *mut DeviceInfo) -> c_int;
    ibv_query_port(*mut Context, u8, *mut c_void) -> c_int;
    ibv_alloc_pd(*mut Context) -> *mut c_void;
    ibv_dealloc_pd(*mut c_void) -> c_int;
    ibv_reg_mr(*mut c_void, *mut c_void, usize, c_int) -> *mut Region;
    ibv_dereg_mr(*mut Region) -> c_int;
    ibv_create_comp_channel(*mut Context) -> *mut Channel;
    ibv_destroy_comp_channel(*mut Channel) -> c_int;
    ibv_create_cq(*mut Context, c_int, *mut c_void, *mut Channel, c_int) -> *mut Cq;
    ibv_destroy_cq(*mut Cq) -> c_int;
    ibv_get_cq_event(*mut Channel, *mut *mut Cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut Cq, c_uint);
    ibv_create_srq(*mut c_void, *mut CreateSrq) -> *mut c_void;
    ibv_destroy_srq(*mut c_void) -> c_int;
    ibv_create_qp(*mut c_void, *mut CreateQp) -> *mut Qp;
    ibv_modify_qp(*mut Qp, *mut ModifyQp, c_int) -> c_int;
    ibv_destroy_qp(*mut Qp) -> c_int;
});

library!(Mlx5dv = c"libmlx5.so.1" {
    mlx5dv_is_supported(*mut DeviceEntry) -> bool;
    mlx5dv_create_qp(*mut Context, *mut CreateQp, *mut Mlx5CreateQp) -> *mut Qp;
    mlx5dv_init_obj(*mut Mlx5Objects, u64) -> c_int;
});
