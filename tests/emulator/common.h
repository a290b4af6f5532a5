// The emulator's settings, and its record of the calls that it gets.

#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

// The value of an environment variable, or `fallback` if the variable is not set.
inline std::string setting(const char* name, const char* fallback) {
    const char* value = getenv(name);
    return value ? value : fallback;
}

// Appends a line to the file that EMULATED_LOG names, if it names one.
inline void log_event(const std::string& event) {
    static FILE* log = getenv("EMULATED_LOG") ? fopen(getenv("EMULATED_LOG"), "a") : nullptr;
    if (log) {
        fprintf(log, "%s\n", event.c_str());
        fflush(log);
    }
}

// Writes a new file and returns its path. The caller deletes the file.
inline std::string temporary_file(const std::string& contents) {
    std::string path = setting("TMPDIR", "/tmp") + "/emulated-XXXXXX";
    FILE* file = fdopen(mkstemp(path.data()), "w");
    if (!file) {
        abort();
    }
    const size_t written = fwrite(contents.data(), 1, contents.size(), file);
    if (written != contents.size() || fclose(file) != 0) {
        abort();
    }
    return path;
}
