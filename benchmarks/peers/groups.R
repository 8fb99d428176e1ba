source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "common.R"))
terms <- c("Intercept", paste0("x", 1:5))
fits <- data[, {
  fit <- .lm.fit(cbind(1, x1, x2, x3, x4, x5), y)
  variance <- sum(fit$residuals^2) / (.N - 6)
  list(term = terms, estimate = fit$coefficients, std_error = sqrt(diag(chol2inv(fit$qr)) * variance))
}, by = .(group = firm)]
fwrite(fits, "peer.csv")
