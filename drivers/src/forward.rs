//! Links that only pass calls on.

/// Every method of `Link` but `is_costly`, for a type that is one of the given shapes, each with a link as its field.
macro_rules! forward_link {
    ($($shape:path),+) => {
        $crate::forward::forward_link! { @methods [$($shape),+] self
            transport[&Self]() -> ringfab_core::link::Transport;
            write_whole[&mut Self](head: &[u8], body: &[u8]) -> bool;
            write_answer[&mut Self](head: &[u8], body: &[u8]) -> bool;
            write[&mut Self](head: &[u8], body: &[u8]) -> usize;
            has_hung_up[&mut Self]() -> bool;
            flush[&mut Self]() -> bool;
            flush_or_gather[&mut Self](after_post: bool) -> bool;
            fetch[&mut Self]() -> Result<(), ringfab_core::Fault>;
            is_quiet[&mut Self]() -> bool;
            input[&mut Self]() -> ringfab_core::link::Inbound<'_>;
            consume[&mut Self](count: usize);
            read[&mut Self](into: &mut [u8]) -> Result<usize, ringfab_core::Fault>;
            begin_arming[&mut Self]() -> bool;
            arm[&mut Self](wants_room: bool) -> bool;
            notify[&mut Self]();
            is_drained[&mut Self]() -> bool;
            undelivered[&mut Self]() -> Option<usize>;
            os_error[&Self]() -> Option<i32>;
            remote_ip[&Self]() -> Option<core::net::IpAddr>;
            offer_upgrade[&mut Self](offer: &mut [u8; ringfab_core::link::MAX_UPGRADE]) -> usize;
            answer_upgrade[&mut Self](offer: &[u8], answer: &mut [u8; ringfab_core::link::MAX_UPGRADE])
                -> Result<usize, ringfab_core::Fault>;
            finish_upgrade[&mut Self](answer: &[u8]) -> Result<(), ringfab_core::Fault>;
            is_upgrading[&Self]() -> bool;
            direct[&mut Self]() -> Option<&mut dyn ringfab_core::link::Direct>;
            mapper[&mut Self]() -> Option<&mut dyn ringfab_core::link::Mapper>;
        }
    };
    (@methods $shapes:tt $this:ident $($name:ident[$receiver:ty]($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)+) => {$(
        #[inline]
        fn $name($this: $receiver, $($argument: $kind),*) $(-> $result)? {
            $crate::forward::forward_link!(@call $shapes $this $name($($argument),*))
        }
    )+};
    (@call [$($shape:path),+] $this:ident $name:ident $arguments:tt) => {
        match $this {
            $($shape(link) => link.$name $arguments,)+
        }
    };
}

pub(crate) use forward_link;
