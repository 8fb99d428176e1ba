source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "common.R"))
x <- cbind(1, as.matrix(data[, paste0("x", 1:6), with = FALSE]))
genes <- grep("^g", names(data), value = TRUE)
fits <- vapply(genes, function(gene) {
  y <- data[[gene]]
  known <- !is.na(y)
  fit <- .lm.fit(x[known, ], y[known])
  df <- sum(known) - ncol(x)
  c(fit$coefficients[2], sqrt(chol2inv(fit$qr)[2, 2] * sum(fit$residuals^2) / df), df)
}, numeric(3))
screen <- data.table(response = genes, term = "x1", estimate = fits[1, ], std_error = fits[2, ])
adjusted <- p.adjust(2 * pt(-abs(fits[1, ] / fits[2, ]), fits[3, ]), "BH")
fwrite(screen[order(adjusted)], "peer.csv")
