"""What only Windows needs. Elsewhere each function does nothing."""

import ctypes
import sys

MAX_PATH = 259
_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000


def end_descendants_with_this_process() -> None:
    """Windows has no process groups to kill, so this process joins a job object whose only handle it holds."""
    if sys.platform == "win32":
        kernel, limits = ctypes.WinDLL("kernel32"), (ctypes.c_uint32 * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
        kernel.CreateJobObjectW.restype = kernel.GetCurrentProcess.restype = ctypes.c_void_p
        job, limits[4] = ctypes.c_void_p(kernel.CreateJobObjectW(None, None)), _KILL_ON_JOB_CLOSE
        if kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits)):
            kernel.AssignProcessToJobObject(job, ctypes.c_void_p(kernel.GetCurrentProcess()))


def longest_path() -> int | None:
    """In characters, unless long paths are switched on."""
    if sys.platform == "win32":
        import winreg

        try:
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"SYSTEM\CurrentControlSet\Control\FileSystem") as key:
                return None if winreg.QueryValueEx(key, "LongPathsEnabled")[0] else MAX_PATH
        except OSError:
            return MAX_PATH
    return None
