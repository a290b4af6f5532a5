// The emulator's settings, and its record of the calls that it gets.

#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

inline std::string setting(const char* name, const char* otherwise) { return getenv(name) ? getenv(name) : otherwise; }

// A line in the file that EMULATED_LOG names.
inline void note(const std::string& event) {
    static FILE* log = getenv("EMULATED_LOG") ? fopen(getenv("EMULATED_LOG"), "a") : nullptr;
    if (log) fprintf(log, "%s\n", event.c_str()), fflush(log);
}

inline std::string temporary_file(const std::string& contents) {
    std::string path = setting("TMPDIR", "/tmp") + "/emulated-XXXXXX";
    FILE* file = fdopen(mkstemp(path.data()), "w");
    if (!file || fwrite(contents.data(), 1, contents.size(), file) != contents.size() || fclose(file)) abort();
    return path;
}
