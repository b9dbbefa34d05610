# SPDX-License-Identifier: MIT
# rpmbuild -tb dsd-VERSION.tar.gz, on an archive of `meson dist`. It uses none of a distribution's
# own macros, so that any rpmbuild takes it. Where there is no Zydis 4, add --without zydis.
%bcond_without zydis

Name: dsd
Version: 0.2.0
Release: 1%{?dist}
Summary: Daemon and client for Intel PEBS and BTS sampling
License: MIT
Source0: dsd-%{version}.tar.gz
ExclusiveArch: x86_64

BuildRequires: binutils-devel gcc libpfm-devel meson >= 0.61 protobuf-c-compiler python3 scdoc
BuildRequires: pkgconfig(json-c) pkgconfig(libcap) pkgconfig(libdebuginfod) pkgconfig(libdw)
BuildRequires: pkgconfig(libdeflate) pkgconfig(libevent) pkgconfig(liblzma) pkgconfig(libprotobuf-c)
BuildRequires: pkgconfig(libsystemd) pkgconfig(libzstd) pkgconfig(ncursesw) pkgconfig(zlib)
%if %{with zydis}
BuildRequires: zydis-devel >= 4
%endif
Requires(post): systemd
Requires(preun): systemd
Recommends: elfutils-debuginfod-client

%description
dsd runs sampling sessions for all users of a machine, streams their records
as JSON over a Unix socket, and serves memory levels and load latencies to
Prometheus. This package has the daemon, its units and the client, dsctl.

%package -n libdsd
Summary: Client library of the dsd sampling daemon

%description -n libdsd
libdsd controls the sessions of dsd, and gives typed access to their records.

%package -n libdsd-devel
Summary: Header and examples of libdsd
Requires: libdsd%{?_isa} = %{version}-%{release}

%description -n libdsd-devel
The header, the pkg-config file and examples of libdsd.

%prep
%setup -q

%build
export CFLAGS="%{optflags}" LDFLAGS="%{?build_ldflags}"
meson setup build --buildtype=plain --prefix=%{_prefix} --libdir=%{_lib} --libexecdir=libexec \
	-Db_pie=true -Dtests=false -Dzydis=%{?with_zydis:enabled}%{!?with_zydis:disabled}
ninja -C build %{?_smp_mflags}

%install
meson install -C build --no-rebuild --destdir %{buildroot}
install -D -m644 systemd/dsd.conf %{buildroot}/etc/dsd/dsd.conf
# The kernel module is not packaged.
rm -r %{buildroot}%{_prefix}/libexec/dsd %{buildroot}%{_prefix}/lib/systemd/system/dsd-kmod.service

# To start sampling is the operator's choice.
%post
systemd-sysusers dsd.conf
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%preun
[ $1 != 0 ] || [ ! -d /run/systemd/system ] || systemctl disable --now dsd.socket dsd.service || :

%postun
[ $1 = 0 ] || [ ! -d /run/systemd/system ] || systemctl try-restart dsd.service || :

%files
%license LICENSE
%dir /etc/dsd
%config(noreplace) /etc/dsd/dsd.conf
%{_bindir}/dsctl
%{_bindir}/dsd
%{_libdir}/dsd
%{_prefix}/lib/systemd/system/dsd.s*
%{_prefix}/lib/sysusers.d/dsd.conf
%{_prefix}/lib/udev/rules.d/70-dsd.rules
%{_datadir}/bash-completion/completions/*
%{_datadir}/dsd
%doc %{_datadir}/doc/dsd
%{_mandir}/man*/*

%files -n libdsd
%license LICENSE
%{_libdir}/libdsd.so.*

%files -n libdsd-devel
%doc examples/watch.*
%{_includedir}/dsd.h
%{_libdir}/libdsd.so
%{_libdir}/pkgconfig/libdsd.pc
