export function drawVms() {}
export function drawForecasts() {}
