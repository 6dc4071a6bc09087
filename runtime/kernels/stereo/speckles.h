// Drops the patches of kept cells whose masses add up to too little: noise, and patterns that repeat.
#pragma once

#include <vector>

#include "job.h"

namespace kerbsight::stereo {

class Speckles {
 public:
  void resize(const Job& job);
  // Joins the cells of one strip. Strips may run at the same time.
  void join_strip(const Job& job, int begin, int end);
  // Joins row y to the strip above it. All strips must be done.
  void join_seam(const Job& job, int y);
  // Clears `kept` in light patches. All seams must be done.
  void drop(const Job& job, int begin, int end) const;

 private:
  // Neighbouring kept cells of one row that are alike. Row y's runs begin at index y * cols.
  struct Run {
    int32_t parent, mass;
    uint16_t begin, end;
  };
  int root(int run);

  std::vector<Run> runs_;
  std::vector<int> counts_;
};

}  // namespace kerbsight::stereo
