# Both libraries would otherwise use only half of the cores.
suppressMessages(library(data.table))
setDTthreads(0)
# An argument lists the only columns to read.
columns <- unlist(strsplit(commandArgs(trailingOnly = TRUE), ","))
data <- fread("data.csv", select = columns)

use_fixest <- function() {
  suppressMessages(library(fixest))
  setFixest_nthreads(0)
  setFixest_notes(FALSE)
}

terms_of <- function(fit) {
  table <- coeftable(fit)
  term <- sub("(Intercept)", "Intercept", rownames(table), fixed = TRUE)
  data.table(term = term, estimate = table[, 1], std_error = table[, 2])
}
