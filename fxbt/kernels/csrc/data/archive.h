// Saves an object's state as bytes and restores it, within one build of fxbt.
#pragma once
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "common.h"

// The base of the writer and the reader. A class that owns memory lists its members once, in
// serialise(archive), for both directions.
template <class Direction> struct Archive {
  template <class... Members> void operator()(Members&... members) { (one(members), ...); }

 private:
  template <class T> void one(T& member) {
    if constexpr (std::is_trivially_copyable_v<T>)
      static_cast<Direction*>(this)->copy(&member, sizeof member);
    else
      member.serialise(*this);
  }
  template <class T> void one(std::vector<T>& members) {
    size_t count = members.size();
    one(count);
    members.resize(count);
    static_cast<Direction*>(this)->copy(members.data(), count * sizeof(T));
  }
};

struct ArchiveWriter : Archive<ArchiveWriter> {
  std::string bytes;

  void copy(const void* from, size_t size) { bytes.append(static_cast<const char*>(from), size); }
};

struct ArchiveReader : Archive<ArchiveReader> {
  const char *next, *end;

  ArchiveReader(const char* bytes, size_t size) : next(bytes), end(bytes + size) {}

  void copy(void* to, size_t size) {
    if (size > size_t(end - next)) throw std::invalid_argument("the saved state is cut off");
    if (size) memcpy(to, next, size);
    next += size;
  }
};
